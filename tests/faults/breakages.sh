#!/usr/bin/env bash
# Shows that the fault suite can fail. It breaks three guards in turn, in a copy of the source, and expects each to
# be caught. Arguments go to quoron-faults.
#
# The cursor check and the executor's duplicate check are second lines of defence, which a sound leader never tests.
# So the copy's leader plans each fire twice and resends every attempt on each stream. With the guards whole, that passes.
set -euo pipefail
cd "$(dirname "$0")/../.."
copy=$PWD/target/breakages
mkdir -p "$copy/target/debug"
# Built dependencies save minutes.
[ ! -d target/debug/deps ] || cp -au target/debug/{deps,build,.fingerprint} "$copy/target/debug"
git ls-files --cached --others --exclude-standard | tar cf - -T - | tar xmf - -C "$copy"
cd "$copy"

swap() {
  local text
  text=$(<"$1")
  [[ $text == *"$2"* ]] || { echo "$1 no longer holds: $2" >&2; exit 1; }
  printf '%s\n' "${text/"$2"/"$3"}" >"$1"
}

# Prints the suite's verdict, and fails unless a line of it matches.
expect() {
  cargo build --quiet --locked --workspace --bins 2>build.log || { cat build.log; exit 1; }
  mkdir -p runs
  TMPDIR=$PWD/runs target/debug/quoron-faults "${flags[@]}" >verdict.log 2>faults.log || true
  rm -r runs
  echo "== $1"
  grep -E '^seed|VIOLATION|no violation' verdict.log | cut -c1-200 || true
  grep -qE "$2" verdict.log || { tail -n 5 faults.log; echo "expected: $2" >&2; exit 1; }
}

break_guard() {
  swap "$2" "$3" "$4"
  expect "without $1" "VIOLATION: ($5)"
  swap "$2" "$4" "$3"
}

flags=("$@")
swap scheduler/core/src/planner.rs 'self.fires(state, now);' '[self.fires(state, now), self.fires(state, now)].concat();'
swap scheduler/core/src/view/assignments.rs '.fold(register.last_token, u64::max)' '.fold(0, u64::min)'
expect "with every guard" "no violation"

break_guard "the cursor check" scheduler/core/src/apply/fire.rs 'job.cursor == due &&' 'job.cursor >= due &&' \
  'doubled run|run or missed twice'
break_guard "the executor's duplicate check" executor/src/book.rs 'assignment.token <= self.last_token' 'assignment.token == 0' \
  'attempt started twice'
# An unsynced write is lost only if the power fails on a majority at once.
flags+=(--blackouts --faults 20 --runs 1000)
expect "with every guard, under power cuts" "no violation"
break_guard "the log's sync" scheduler/server/src/storage/log.rs 'log.flush(true, Some(Flushed(callback, timer)))' \
  'log.flush(false, Some(Flushed(callback, timer)))' 'lost|stale read|write lost|no recovery'
