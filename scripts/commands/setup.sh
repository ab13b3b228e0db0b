# shellcheck shell=bash

command_usage() {
  cat <<'USAGE'
Usage: ./run setup

Installs the missing packages of all commands but `jobs` at once, and finds or fetches weed, whose path it prints.
USAGE
}

command_main() {
  (($# == 0)) || die "setup takes no arguments"
  ensure_packages build mount guest test sanitize bench lint package system
  ensure_test_servers
  ensure_weed
  echo "$WEED"
}
