#!/usr/bin/env bash
# Runs the recipes of docs/grpcurl.md against a follower of a local cluster. Needs quoron and grpcurl on the PATH.
# Each `sh` block must succeed, and print whatever the `# prints:` comments in it say.
set -euo pipefail
page="$(cd "$(dirname "$0")/.." && pwd)/docs/grpcurl.md"
XDG_STATE_HOME=$(mktemp -d)
export XDG_STATE_HOME
cd "$XDG_STATE_HOME"

quoron dev --port 17420 >dev.log 2>&1 &
dev=$!
trap 'kill $dev; wait $dev; cd /; rm -r "$XDG_STATE_HOME"' EXIT
for _ in $(seq 600); do
  grep -q ' leads$' dev.log && break
  sleep 0.1
done
QUORON_TOKEN=$(awk '$1 == "Token:" { print $2 }' dev.log)
NODE=$(quoron cluster status | awk '$3 == "FOLLOWER" && !seen++ { print $1 }')
export QUORON_TOKEN NODE
[ -n "$NODE" ] || { cat dev.log; exit 1; }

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
