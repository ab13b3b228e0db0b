# shellcheck shell=bash

command_usage() {
  cat <<'USAGE'
Usage: ./run coverage [SUITE...]

Builds with line counters in build/coverage/, runs the suites (by default unit, integration, faults and rdma), and
prints the share of each file's lines that ran. build/coverage/lines/ gets every source file with its counts. A program
that is killed counts too. Counts add up over runs, until the code is rebuilt or build/coverage/profiles/ is removed.
USAGE
}

# cover_in_guest KERNEL TESTS: the guest's own disk takes the counts, since they are a shared mapping.
cover_in_guest() {
  local out
  ensure_packages guest
  out=$(mktemp --directory "$SW_BUILD_DIR/profiles/guest.XXXXXX")
  # shellcheck disable=SC2016
  run_child scripts/guest --kernel "$1" --seconds 3600 --out "$out" bash -c '
    LLVM_PROFILE_FILE=$TMPDIR/counts/%c%m.profraw scripts/python -m pytest "$1"
    status=$?
    cp "$TMPDIR"/counts/* "$0" && exit "$status"' "$out" "$2"
}

cover() {
  case $1 in
    # Linux 6.1 makes the exporter copy.
    rdma) cover_in_guest 6.12 tests/rdma && cover_in_guest 6.1 tests/rdma/test_capabilities.py ;;
    tests/rdma*) cover_in_guest 6.12 "$1" ;;
    *) run_child ./run test "$1" ;;
  esac
}

report_coverage() {
  local merged=$WORK/merged.profdata program
  local inputs=("$SW_BUILD_DIR/sw-rdma-kd" --instr-profile "$merged" --ignore-filename-regex '/(tests|generated)/')
  for program in sw-rdma-volume sw-rdma-ctl mount.seaweedvfs; do inputs+=(--object "$SW_BUILD_DIR/$program"); done
  llvm-profdata-19 merge --sparse --output "$merged" "$1" || die "no counts were written; see the tests' output"
  rm -rf "$SW_BUILD_DIR/lines"
  llvm-cov-19 show --show-instantiations=false --output-dir "$SW_BUILD_DIR/lines" "${inputs[@]}"
  llvm-cov-19 report --show-region-summary=false --show-branch-summary=false "${inputs[@]}"
}

command_main() {
  local folder=$SW_BUILD_DIR/coverage suite status=0
  (($# > 0)) || set -- unit integration faults rdma
  for suite; do
    [[ $suite =~ ^(unit|(tests/)?(integration|faults|rdma)(/.*)?)$ ]] || die "no suite '$suite'; see ./run coverage --help"
  done
  ensure_packages build mount test sanitize
  ensure_weed
  SW_BUILD_DIR=$folder
  SW_CMAKE_FLAGS="-DCMAKE_C_COMPILER=clang-19 -DCMAKE_CXX_COMPILER=clang++-19 -DSW_COVERAGE=ON" build all
  mkdir -p "$folder/profiles"
  find "$folder/profiles" -type f ! -newer "$folder/sw-rdma-kd" -delete
  for suite; do
    cover "$suite" || status=1
  done
  report_coverage "$folder/profiles"
  return "$status"
}
