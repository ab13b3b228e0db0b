# shellcheck shell=bash

command_usage() {
  cat <<'USAGE'
Usage: ./run build

Builds the optimised programs, build/sw-rdma-kd and build/sw-rdma-volume. `cmake --install build` installs them.
USAGE
}

command_main() {
  (($# == 0)) || die "build takes no arguments"
  ensure_packages build
  build_programs
}
