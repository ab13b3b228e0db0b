# shellcheck shell=bash

command_usage() {
  cat <<'USAGE'
Usage: ./run soak [--minutes N] [--operations N] [--groups N] [--seed S] [--guest] [--logs DIR]

Starts a throw-away cluster with three volume servers and two filers, and breaks it at random under two mounts whose
every byte is checked. It fails on a wrong byte, a lost write, an error, or a daemon or exporter that keeps growing.

Then four mounts of a healthy cluster race random operations on a few shared names. That fails unless their results
are those of some order in which the calls ran one at a time.

  --minutes N     for how long faults are made (default 30); 0 leaves them out
  --operations N  how many operations are raced in all (default 100000, or 0 with --guest); 0 leaves them out
  --groups N      how many groups of four mounts share those out, each in a directory of its own (default 8, up to 99)
  --seed S        repeats the faults and the operations of an earlier run (default: random, and printed)
  --guest         run in a SoftRoCE guest, so that reads go by RDMA; otherwise they go by HTTP
  --logs DIR      where the logs of a failed run are kept (default build/soak)
USAGE
}

command_main() {
  local minutes=30 operations groups=8 seed=$RANDOM guest=false logs=$SW_BUILD_DIR/soak soak
  while (($# > 0)); do
    case $1 in
      --minutes | --operations | --groups | --seed | --logs) (($# > 1)) || die "$1 needs a value; see ./run soak --help" ;;&
      --minutes) minutes=$2 && shift ;;
      --operations) operations=$2 && shift ;;
      --groups) groups=$2 && shift ;;
      --seed) seed=$2 && shift ;;
      --logs) logs=$(cd "$CALLER_DIR" && realpath -m -- "$2") && shift ;;
      --guest) guest=true ;;
      *) die "unknown option '$1'; see ./run soak --help" ;;
    esac
    shift
  done
  if $guest; then : "${operations=0}"; else : "${operations=100000}"; fi
  [[ $minutes =~ ^(0|[1-9][0-9]{0,4})$ ]] || die "--minutes takes a whole number, not '$minutes'"
  [[ $operations =~ ^(0|[1-9][0-9]{0,8})$ ]] || die "--operations takes a whole number, not '$operations'"
  ((minutes + operations > 0)) || die "there is nothing to run; give --minutes or --operations a positive number"
  [[ $groups =~ ^[1-9][0-9]?$ ]] || die "--groups takes a number from 1 to 99, not '$groups'"
  [[ $seed =~ ^[0-9]+$ ]] || die "--seed takes a whole number, not '$seed'"

  soak=(scripts/python -m scripts.soak --minutes "$minutes" --operations "$operations" --groups "$groups" --seed "$seed"
    --logs "$logs")
  ensure_packages build mount test
  if $guest; then
    ensure_packages guest
    soak=(scripts/guest --seconds $((minutes * 60 + operations + 1200)) --out "$logs" "${soak[@]}" --rdma-ip "$GUEST_IP")
  fi
  ensure_test_servers
  ensure_weed
  build_programs
  build share-names
  run_child "${soak[@]}"
}
