#!/usr/bin/env bash
# Runs deploy/compose.yaml on the image that image.sh has built, and kills its leader.
set -euo pipefail
cd "$(dirname "$0")/../.."
. tests/deploy/lib.sh
export COMPOSE_FILE=deploy/compose.yaml COMPOSE_PROJECT_NAME=quoron-test-$$
docker-compose config >/dev/null 2>&1 && fail "it starts without secrets"
for secret in CLUSTER_SECRET ROOT_TOKEN EXECUTOR_TOKEN; do export "QUORON_$secret=$(openssl rand -hex 24)"; done
trap 'docker-compose down --volumes --timeout 5' EXIT
quoron() { docker run --rm -i --network host -e QUORON_TOKEN="$QUORON_ROOT_TOKEN" quoron:0.1.0 quoron --server 127.0.0.1:7420,127.0.0.1:7421,127.0.0.1:7422 "$@"; }
count() { [ "$("${@:3}" | grep -c "$2")" = "$1" ]; }
due_times() { docker-compose logs --no-color executor-1 executor-2 | grep -oP 'due \K[0-9T:Z-]+'; }
has_run_since() { [[ $(due_times | sort | tail -n 1) > $1 ]]; }

docker-compose up --detach
eventually count 3 '(healthy)' docker-compose ps
eventually count 2 READY quoron executor list
[ "$(docker-compose exec -T node-1 id -u)" = 65532 ] || fail "it runs as another user"
quoron apply -f - <<<'{name: tick, every: 1s, command: "echo due $QUORON_SCHEDULED_TIME"}'
eventually has_run_since "$(date -u +%FT%TZ)"

step "kill the leader, and then restart everything but the executors"
leader=$(quoron cluster status | grep -oP 'Leader: +\K[^:]+')
docker-compose kill "$leader"
eventually has_run_since "$(date -u -d 3seconds +%FT%TZ)"
docker-compose restart node-1 node-2 node-3
eventually has_run_since "$(date -u -d 3seconds +%FT%TZ)"
due_times | assert_unbroken
echo "1 passed, 0 failed"
