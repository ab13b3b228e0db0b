# shellcheck shell=bash

command_usage() {
  cat <<'USAGE'
Usage: ./run test [SUITE... [OPTION...]]

Runs the named suites, or all of them, and ends with the totals. A suite that runs no test has failed.

  unit         the C++ unit tests
  asan-unit    the same under AddressSanitizer and UBSan, and a short run of each fuzzer
  asan-models  the model tests, on a daemon that is built that way
  asan         those two
  tsan         the unit tests that link no gRPC, under ThreadSanitizer
  scripts      ./run, the guest, the demo and the benchmark
  integration  real mounts of a real SeaweedFS
  faults       the same, while servers die, freeze and move their volumes
  system       the packages, and systemd in a guest. SW_REBUILD_TESTS=1 adds the two tests that compile it all again
  rdma-6.1     tests/rdma in a SoftRoCE guest, on Linux 6.1, without test_isolation.py
  rdma-6.12    all of it on Linux 6.12
  rdma-host    the same on this machine's own RDMA device; skipped if it has none
  rdma         those three

A path under tests/scripts, tests/integration, tests/faults, tests/system or tests/rdma may stand for a suite. Options
go to pytest, or for unit tests to ctest:  ./run test integration -k listing -x
USAGE
}

# Fills `suites` with names, `targets` with what each one runs, and `options` with the rest.
select_suites() {
  local names name
  (($# > 0)) || set -- unit asan tsan scripts integration faults system rdma
  while [[ $# -gt 0 && $1 != -* ]]; do
    case $1 in
      asan) names=(asan-unit asan-models) ;;
      unit | asan-unit | asan-models | tsan | scripts | integration | faults | system | rdma-6.1 | rdma-6.12 | rdma-host) names=("$1") ;;
      tests/scripts*) names=(scripts) ;;
      tests/integration*) names=(integration) ;;
      tests/faults*) names=(faults) ;;
      tests/system*) names=(system) ;;
      rdma | tests/rdma*) names=(rdma-6.1 rdma-6.12 rdma-host) ;;
      *) die "no suite '$1'; see ./run test --help" ;;
    esac
    for name in "${names[@]}"; do
      suites+=("$name")
      if [[ $1 == tests/* ]]; then targets+=("$1"); else targets+=("tests/${name%-*}"); fi
    done
    shift
  done
  ((${#suites[@]} > 0)) || die "name a suite before '$1'; see ./run test --help"
  options=("$@")
}

# run_suite NAME TARGET REPORT
run_suite() {
  local pytest=(scripts/python -m pytest "$2" "--junitxml=$3" "${options[@]}")
  case $1 in
    unit)
      run_child ctest --test-dir "$SW_BUILD_DIR" --output-on-failure --output-junit "$3" "${options[@]}"
      ;;
    asan-unit | tsan)
      run_child ctest --test-dir "$SW_BUILD_DIR/${1%-*}" --parallel "$(nproc)" --output-on-failure --output-junit "$3" \
        "${options[@]}"
      ;;
    asan-models)
      run_child env "SW_BUILD_DIR=$SW_BUILD_DIR/asan" scripts/python -m pytest tests/integration/test_models.py \
        "--junitxml=$3" "${options[@]}"
      ;;
    rdma-6.*)
      # These take minutes, so they run on one kernel, unless they are named.
      [[ $1 != rdma-6.1 || $2 != tests/rdma ]] || pytest+=(--ignore tests/rdma/test_isolation.py)
      # Compiling the tests is slow under emulation, so leave their bytecode for the guest to find.
      run_child env -u PYTHONDONTWRITEBYTECODE scripts/python -m pytest --collect-only "$2" &>/dev/null || true
      run_child scripts/guest --kernel "${1#rdma-}" --seconds 1500 --out "${3%/*}" "${pytest[@]}" --verbose
      ;;
    *) run_child "${pytest[@]}" ;;
  esac
}

build_for_suite() {
  case $1 in
    asan-unit | tsan) build_sanitized "${1%-*}" sw-sanitized-tests ;;
    asan-models) build_sanitized asan sw-rdma-kd ;;
    *) [[ -n $built ]] || build all && built=yes ;;
  esac
}

command_main() {
  local suites=() targets=() options=() groups=(build mount) tally=() built='' index suite report status
  select_suites "$@"
  for suite in "${suites[@]}"; do
    case $suite in
      unit) ;;
      asan-unit | tsan) groups+=(sanitize) ;;
      asan-models) groups+=(sanitize test) ;;
      scripts) groups+=(test guest bench) ;;
      system) groups+=(test guest package system) ;;
      rdma-6.*) groups+=(test guest) ;;
      *) groups+=(test) ;;
    esac
  done
  ensure_packages "${groups[@]}"
  [[ " ${groups[*]} " != *" test "* ]] || ensure_weed
  for suite in "${suites[@]}"; do build_for_suite "$suite"; done

  mkdir "$WORK/reports"
  for index in "${!suites[@]}"; do
    suite=${suites[index]} report=$WORK/reports/$index.xml status=0
    if [[ $suite == rdma-host ]] && ! find_rdma_address; then
      tally+=(--skipped "$suite" "$NO_RDMA")
      continue
    fi
    say "Testing: $suite"
    run_suite "$suite" "${targets[index]}" "$report" || status=$?
    tally+=(--ran "$suite" "$status" "$report")
  done
  scripts/python -m scripts.support.tally "${tally[@]}"
}
