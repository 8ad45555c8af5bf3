#!/usr/bin/env bash
# Times the example Python client. Needs a release build of quoron on the PATH, and a python with grpcio-tools.
set -euo pipefail
source "$(dirname "$0")/../dev-cluster.sh"
python -m grpc_tools.protoc -I "$root/proto" --python_out=. --grpc_python_out=. "$root"/proto/quoron/v1/*.proto
PYTHONPATH="$PWD:$root/executor/examples/python" python -B "$root/tests/benches/python_client.py"
