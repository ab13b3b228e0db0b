# shellcheck shell=bash

fuzz_targets() { sed -n 's/^SW_FUZZ(\([a-z_]*\).*/\1/p' tests/fuzz/*.cc | sort; }

command_usage() {
  cat <<USAGE
Usage: ./run fuzz [--seconds N] [NAME...]

Runs libFuzzer on the named parsers, or on all, one after another for N seconds each (default 60). What it learns is
kept in build/asan/corpus/ for the next run, and an input that finds a fault in build/asan/findings/.

$(fuzz_targets | xargs | fold --spaces --width=116 | sed 's/^/  /; s/ $//')
USAGE
}

command_main() {
  local seconds=60 names=() failed=() name folder=$SW_BUILD_DIR/asan
  while (($# > 0)); do
    if [[ $1 == --seconds ]]; then
      [[ ${2:-} =~ ^[1-9][0-9]{0,7}$ ]] || die "--seconds takes a whole number, such as 600"
      seconds=$2
      shift
    else
      grep -qxF -e "$1" <(fuzz_targets) || die "no parser '$1'; see ./run fuzz --help"
      names+=("$1")
    fi
    shift
  done
  ((${#names[@]} > 0)) || mapfile -t names < <(fuzz_targets)
  ensure_packages build sanitize
  build_sanitized asan sw-fuzz

  for name in "${names[@]}"; do
    mkdir -p "$folder/corpus/$name" "$folder/findings"
    if run_child "$folder/sw-fuzz" "--target=$name" "-max_total_time=$seconds" \
      "-artifact_prefix=$folder/findings/$name-" "$folder/corpus/$name" 2>"$WORK/log"; then
      printf '  %-18s %s\n' "$name" "$(grep '^Done ' "$WORK/log")"
    else
      grep -v '^#[0-9]' "$WORK/log" | tail -n 80 >&2
      failed+=("$name")
    fi
  done
  ((${#failed[@]} == 0)) || die "faults in: ${failed[*]}; to see one again: $folder/sw-fuzz --target=NAME FINDING"
}
