# shellcheck shell=bash

command_usage() {
  cat <<'USAGE'
Usage: ./run demo [--keep | --stop]

Starts a throw-away SeaweedFS with the exporter, mounts it, reads a large file and a gzipped one, checks their bytes,
and shows how each travelled. With no RDMA device here, it does so in a SoftRoCE guest.

  --keep  stay on this machine, with HTTP if it has no RDMA device, and leave everything running
  --stop  unmount what --keep left, stop its servers and delete its data
USAGE
}

command_main() {
  local demo=(scripts/python -m scripts.demo) keep=()
  case $* in
    '') ;;
    --keep) keep=(--keep "$CACHE/demo") ;;
    --stop)
      run_child "${demo[@]}" --stop "$CACHE/demo"
      return
      ;;
    *) die "demo takes --keep, --stop or nothing, not '$*'" ;;
  esac

  ensure_packages build mount
  if find_rdma_address; then
    demo+=(--rdma-ip "$RDMA_IP" "${keep[@]}")
  elif ((${#keep[@]} > 0)); then
    say "Reads will use HTTP: $NO_RDMA"
    demo+=("${keep[@]}")
  else
    ensure_packages guest
    demo=(scripts/guest "${demo[@]}" --rdma-ip "$GUEST_IP")
  fi
  ensure_weed
  build_programs
  [[ ${demo[0]} != scripts/guest ]] || say "Booting a SoftRoCE guest: $NO_RDMA"
  run_child "${demo[@]}"
}
