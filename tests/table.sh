#!/usr/bin/env bash
# Measures everything in docs/performance.md again, which takes about an hour. It needs root, for a network of its own.
set -euo pipefail
cd "$(dirname "$0")/.."
cargo install --quiet --locked --root target/peers ratchjob@0.3.1
cargo bench --workspace --no-run
export PATH=$PATH:$PWD/target/peers/bin
unshare --net sh -c 'ip link set lo up && cargo bench --workspace --bench peers --bench headline --bench triggers --bench executors --bench pages --bench scale'
