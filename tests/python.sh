#!/usr/bin/env bash
# Checks the Python examples, and runs them through a kill -9 of the leader. Needs quoron on the PATH, and a python with
# the packages of .ci/requirements.txt.
set -euo pipefail
source "$(dirname "$0")/dev-cluster.sh"
examples="$root/executor/examples/python"

mkdir generated
python -m grpc_tools.protoc -I "$root/proto" --python_out=generated --grpc_python_out=generated \
  --mypy_out=quiet:generated --mypy_grpc_out=quiet:generated "$root"/proto/quoron/v1/*.proto
MYPYPATH=generated mypy --strict --follow-imports=silent "$examples"
export PYTHONPATH="$PWD/generated" PYTHONDONTWRITEBYTECODE=1

touch executor.log client.log
python "$examples/executor.py" >executor.log 2>&1 &
python "$examples/client.py" $(seq 30) >client.log 2>&1 &
client=$!
await_lines executor.log '^started' 10
leader=$(quoron cluster status | awk '$1 == "Leader:" { print $2 }')
kill -9 "$(awk -v node="$leader" '$2 == node && $4 == "process" { print $5 }' dev.log)"
wait $client || { tail ./*.log; exit 1; }

# Each trigger made one instance, which started once and gave its own greeting.
diff <(cut -d' ' -f2- client.log) <(seq 30 | sed 's/^/hello, /')
diff <(cut -d' ' -f1 client.log) <(cut -d' ' -f2 executor.log)
[ "$(quoron instance list --job greet | grep -c '^greet')" = 30 ]
echo "python: 1 passed, 0 failed"
