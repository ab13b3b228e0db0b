# shellcheck shell=bash

command_usage() { scripts/python -m bench --help; }

command_main() {
  local groups
  ensure_packages mount
  # This also refuses bad arguments before the long steps.
  groups=$(scripts/python -m bench --list-packages "$@")
  read -ra groups <<<"$groups"
  ensure_packages build "${groups[@]}"
  ensure_weed
  build_programs
  run_child scripts/python -m bench "$@"
}
