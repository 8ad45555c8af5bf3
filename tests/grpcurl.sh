#!/usr/bin/env bash
# Runs the recipes of docs/grpcurl.md against a follower of a local cluster. Needs quoron and grpcurl on the PATH.
# Each `sh` block must succeed, and print whatever the `# prints:` comments in it say.
set -euo pipefail
source "$(dirname "$0")/dev-cluster.sh"
page="$root/docs/grpcurl.md"
# A follower is ready a moment after there is a leader, once it has seen that it has caught up.
has_ready_follower() {
  NODE=$(quoron cluster status | awk '$3 == "FOLLOWER" && !seen++ { print $1 }')
  [ -n "$NODE" ] && [[ $(grpcurl -plaintext "$NODE" grpc.health.v1.Health/Check) == *'"SERVING"'* ]]
}
await has_ready_follower
export NODE

awk '/^```sh$/ { file = sprintf("recipe-%02d.sh", ++count); next } /^```$/ { file = "" } file { print > file }' "$page"
passed=0
for recipe in recipe-*.sh; do
  # The first recipe defines what the others use.
  bash -euo pipefail -c "source recipe-01.sh >/dev/null; source $recipe" >output 2>&1 || { cat "$recipe" output; exit 1; }
  while read -r expected; do
    grep -qF -- "$expected" output || { echo "expected: $expected"; cat "$recipe" output; exit 1; }
  done < <(sed -n 's/^# prints: //p' "$recipe")
  passed=$((passed + 1))
done
echo "grpcurl: $passed passed, 0 failed"
