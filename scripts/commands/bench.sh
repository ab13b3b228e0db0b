# shellcheck shell=bash

command_usage() { scripts/python -m bench --help; }

command_main() {
  local needs groups targets servers
  ensure_packages mount
  # This also refuses bad arguments before the long steps.
  needs=$(cd "$CALLER_DIR" && "$ROOT/scripts/python" -m bench --list-needs "$@")
  { read -ra groups && read -ra targets && read -r servers; } <<<"$needs"
  if [[ $servers != none ]]; then
    ensure_packages build "${groups[@]}"
    [[ $servers != own ]] || ensure_weed
    build "${targets[@]}"
  fi
  run_child env --chdir="$CALLER_DIR" "$ROOT/scripts/python" -m bench "$@"
}
