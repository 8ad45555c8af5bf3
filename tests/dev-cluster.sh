# Sourced by the scripts that need a cluster. It starts `quoron dev` in a new directory, moves there, and stops it,
# with whatever else the script has put in the background, at exit. It needs quoron on the PATH.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
XDG_STATE_HOME=$(mktemp -d)
export XDG_STATE_HOME
cd "$XDG_STATE_HOME"

# Waits until a command succeeds.
await() {
  for _ in $(seq 600); do
    ! "$@" || return 0
    sleep 0.1
  done
  echo "gave up waiting for: $*" >&2
  tail ./*.log >&2
  return 1
}

has_lines() { [ "$(grep -c -- "$2" "$1")" -ge "${3:-1}" ]; }
# Waits until a file has at least this many lines that match.
await_lines() { await has_lines "$@"; }

touch dev.log
quoron dev --port 17420 >dev.log 2>&1 &
trap 'kill $(jobs -p); wait; cd /; rm -r "$XDG_STATE_HOME"' EXIT
await_lines dev.log ' leads$'
QUORON_SERVER=$(awk '$1 == "Servers:" { print $2 }' dev.log)
QUORON_TOKEN=$(awk '$1 == "Token:" { print $2 }' dev.log)
export QUORON_SERVER QUORON_TOKEN
