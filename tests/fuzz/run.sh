#!/usr/bin/env bash
# Fuzzes the parsers with libFuzzer: run.sh [SECONDS [TARGET...]]. Findings are left in target/fuzz.
set -euo pipefail
cd "$(dirname "$0")/../.."
seconds=${1:-600}
targets=("${@:2}")
[ ${#targets[@]} -gt 0 ] || targets=(cron durations jobfile)

host=$(rustc --print host-tuple)
out=$PWD/target/fuzz
coverage="-Cpasses=sancov-module"
for option in level=4 inline-8bit-counters pc-table trace-compares; do
  coverage+=" -Cllvm-args=-sanitizer-coverage-$option"
done
RUSTFLAGS=$coverage cargo build --release --manifest-path tests/fuzz/Cargo.toml --target "$host" --target-dir "$out"

mkdir -p "$out"/corpus/{cron,durations,jobfile}
seed() { awk -v to="$out/corpus/$1/seed-" '{ printf "%s", $0 > (to NR); close(to NR) }'; }
grep -v '^#' common/tests/cron.tsv | tr '\t' '\n' | grep -E '^@|^[^ ]+( [^ ]+){4,}' | sort -u | seed cron
printf '%s\n' 1h30m 500ms 7d 2027-01-02T18:00:00Z '2027-03-14 02:30' 2027-01-02 -5..10 512Mi 0.5 | seed durations
grep -rhoE '\{name: [^"]*\}' tests/cluster scheduler/jobfile/src | sort -u | seed jobfile
cp deploy/examples/*.yaml "$out/corpus/jobfile"

for target in "${targets[@]}"; do
  "$out/$host/release/$target" -max_total_time="$seconds" -timeout=5 -max_len=2048 -artifact_prefix="$out/$target-" \
    -print_final_stats=1 "$out/corpus/$target"
done
