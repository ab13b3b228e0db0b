# shellcheck shell=bash disable=SC2034
# What every script here shares: where things are, how it speaks, and how it waits for a child.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)
CACHE=${XDG_CACHE_HOME:-${HOME:-/root}/.cache}/seaweedfs-vfs-rdma
CALLER_DIR=$PWD
# The address of the guest's RDMA device.
GUEST_IP=192.0.2.1
# Debian leaves these off a normal user's PATH, though depmod, mkfs.ext4 and ip need no privilege.
PATH=$PATH:/usr/sbin:/sbin

say() { printf '==> %s\n' "$*" >&2; }

die() {
  printf '%s: %s\n' "${0##*/}" "$*" >&2
  exit "${FAILURE_STATUS:-1}"
}

have() { command -v "$1" >/dev/null; }

# A folder for this run's files. It goes when the script ends, after any child has been stopped.
make_work_dir() {
  WORK=$(mktemp -d -t sw-rdma.XXXXXX)
  trap 'stop_child; rm -rf "$WORK"' EXIT
  trap 'exit 129' HUP
  trap 'exit 130' INT
  trap 'exit 143' TERM
}

# start_child COMMAND...: starts a program in a process group of its own, so that Ctrl-C reaches only this script and
# the program is interrupted exactly once, by stop_child. There is one child at a time, and it has no input.
start_child() {
  setsid env --default-signal=INT "$@" </dev/null &
  child=$!
}

wait_child() {
  local status=0
  wait "$child" || status=$?
  child=
  return "$status"
}

run_child() {
  start_child "$@"
  wait_child
}

# Interrupts the child's group, gives it a minute to tidy up, and kills what is left.
stop_child() {
  [[ -n ${child:-} ]] || return 0
  trap '' HUP INT TERM
  kill -INT -- "-$child" 2>/dev/null || return 0
  timeout 60 tail --pid="$child" --sleep-interval=0.1 -f /dev/null || true
  for _ in {1..50}; do
    kill -0 -- "-$child" 2>/dev/null || return 0
    sleep 0.1
  done
  kill -KILL -- "-$child" 2>/dev/null || true
}

# private_apt DIR: sets `apt` to the options that keep apt's lists in DIR, and fetches them. The machine's own lists may
# be stale or absent, and only root may refresh them.
private_apt() {
  apt=(-o "Dir::State::Lists=$1/lists" -o "Dir::Cache=$1")
  mkdir -p "$1/lists/partial"
  # One broken source fails the update, though the others may have what we need.
  step "Fetching Debian's package lists" apt-get "${apt[@]}" -o Acquire::Languages=none update || true
}

# step TITLE COMMAND...: runs a quiet, long program. Shows that time passes, and its output only if it fails.
step() {
  local title=$1 began=$SECONDS
  shift
  say "$title"
  start_child "$@" >"$WORK/step.log" 2>&1
  until timeout --foreground 10 tail --pid="$child" --sleep-interval=0.1 -f /dev/null; do
    printf '    %d s\n' $((SECONDS - began)) >&2
  done
  wait_child && return
  tail -n 20 "$WORK/step.log" >&2
  return 1
}
