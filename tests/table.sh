#!/usr/bin/env bash
# Measures everything in docs/performance.md again, which takes about 70 minutes. It needs root, for a network of its
# own, and a python with grpcio-tools. After the page is edited, tests/benches/plot.py draws its plot.
set -euo pipefail
cd "$(dirname "$0")/.."
command -v ratchjob >/dev/null || cargo install --quiet --locked --root target/peers ratchjob@0.3.1
cargo build --release --workspace --bins --examples
export PATH=$PWD/target/release:$PATH:$PWD/target/peers/bin

for bench in peers headline pages triggers executors scale; do
  cargo bench --quiet --workspace --bench $bench --no-run
  unshare --net sh -c "ip link set lo up && cargo bench --quiet --workspace --bench $bench"
done
tests/benches/python.sh
