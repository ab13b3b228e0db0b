# shellcheck shell=bash

command_usage() {
  cat <<'USAGE'
Usage: ./run build

Builds the optimised programs, and their man pages, in build/. `cmake --install build` installs them.
USAGE
}

command_main() {
  (($# == 0)) || die "build takes no arguments"
  ensure_packages build
  build installable
}
