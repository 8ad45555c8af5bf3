# What the scripts here share. They run from the repository's root.

step() { printf '\n== %(%T)T %s\n' -1 "$*"; }

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

# Repeats a command until it succeeds, for up to five minutes.
eventually() {
  local end=$((SECONDS + 300)) output
  until output=$("$@" 2>&1); do
    ((SECONDS < end)) || fail "gave up on: $* ($output)"
    sleep 1
  done
}

# Reads the due times at which a job that is due each second has run, as RFC 3339, and fails unless each came once.
assert_unbroken() {
  date --file - +%s | sort -n | awk '
    NR > 1 && $1 != last + 1 { print ($1 == last ? "doubled: " : "lost before: ") $1; bad = 1 }
    { last = $1 }
    END { print NR " runs"; exit bad || NR < 5 }' || fail "a run was lost or doubled"
}
