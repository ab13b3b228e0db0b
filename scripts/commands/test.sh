# shellcheck shell=bash

command_usage() {
  cat <<'USAGE'
Usage: ./run test [SUITE... [OPTION...]]

Runs the named suites, or all of them, and ends with the totals. A suite that runs no test has failed. Those that
need a guest run beside the others, and then `faults` and `oldest` do.

  unit         the C++ unit tests, and the simulator
  asan-unit    the same under AddressSanitizer and UBSan, and a short run of each fuzzer
  asan-models  the model tests, on a daemon that is built that way
  asan         those two
  tsan         the unit tests that make no gRPC call, and the simulator, under ThreadSanitizer
  scripts      ./run, the guest, the demo and the benchmark
  integration  real mounts of a real SeaweedFS
  faults       the same, while servers die, freeze and move their volumes
  oldest       those tests of the last two that depend on SeaweedFS's version, on the oldest that is supported
  system       the packages, and systemd in a guest
  rdma-6.1     the keys and reads of tests/rdma, in a SoftRoCE guest on Linux 6.1
  rdma-6.12    all of tests/rdma, on Linux 6.12
  rdma-host    the same on this machine's own RDMA device; skipped if it has none
  rdma         those three

A path under tests/scripts, tests/integration, tests/faults, tests/system or tests/rdma may stand for a suite. Options
go to pytest, or for unit tests to ctest:  ./run test integration -k listing -x

SW_WEED_VERSION=4.18 runs every suite on that SeaweedFS. SW_LONG_TESTS=1 adds what does not fit CI's hour, and is
otherwise counted as skipped: all of tests/rdma on Linux 6.1 too, the benchmark's run in the guest, 80,000 files into
small volumes, and the two tests that compile the project again.
USAGE
}

# Fills `suites` with names, `targets` with what each one runs, and `options` with the rest.
select_suites() {
  local names name
  (($# > 0)) || set -- unit scripts integration faults oldest asan tsan rdma system
  while [[ $# -gt 0 && $1 != -* ]]; do
    case $1 in
      asan) names=(asan-unit asan-models) ;;
      unit | asan-unit | asan-models | tsan | scripts | integration | faults | oldest | system | rdma-6.1 | rdma-6.12 | rdma-host) names=("$1") ;;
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
      # They spend about half of their time waiting.
      run_child ctest --test-dir "$SW_BUILD_DIR" --parallel "$((2 * $(nproc)))" --output-on-failure --output-junit "$3" \
        "${options[@]}"
      ;;
    asan-unit | tsan)
      run_child ctest --test-dir "$SW_BUILD_DIR/${1%-*}" --parallel "$(nproc)" --output-on-failure --output-junit "$3" \
        "${options[@]}"
      ;;
    asan-models)
      run_child env "SW_BUILD_DIR=$SW_BUILD_DIR/asan" scripts/python -m pytest tests/integration/test_models.py \
        "--junitxml=$3" "${options[@]}"
      ;;
    oldest)
      run_child env "WEED=$SW_OLDEST_WEED" scripts/python -m pytest tests/integration tests/faults -m both_versions \
        "--junitxml=$3" "${options[@]}"
      ;;
    rdma-6.*)
      # The kernels differ in how memory is registered.
      if [[ $1 == rdma-6.1 && $2 == tests/rdma && -z ${SW_LONG_TESTS:-} ]]; then
        pytest+=(--skip-all-but=test_{capabilities,reads}.py)
      fi
      # Compiling the tests is slow under emulation, so leave their bytecode for the guest to find.
      run_child env -u PYTHONDONTWRITEBYTECODE scripts/python -m pytest --collect-only "$2" &>/dev/null || true
      run_child scripts/guest --kernel "${1#rdma-}" --seconds 3600 --out "${3%/*}" "${pytest[@]}" --verbose
      ;;
    *) run_child "${pytest[@]}" ;;
  esac
}

# run_suites INDEX...: leaves each one's report and exit status in $WORK/reports.
run_suites() {
  local index status
  for index; do
    case ${suites[index]} in
      asan-unit | tsan) build_sanitized "${suites[index]%-*}" sw-sanitized-tests ;;
      asan-models) build_sanitized asan sw-rdma-kd ;;
    esac
    say "Testing: ${suites[index]}"
    status=0
    run_suite "${suites[index]}" "${targets[index]}" "$WORK/reports/$index.xml" || status=$?
    echo "$status" >"$WORK/reports/$index.status"
  done
}

# Suites spend much of their time waiting, so two lanes run at once. What the guests' lane prints is shown afterwards.
run_side_by_side() {
  say "Testing in guests meanwhile"
  (
    trap stop_child EXIT
    trap 'exit 143' TERM
    run_suites "${beside[@]}"
  ) &>"$WORK/guests.log" &
  guests=$!
  trap 'kill "$guests" 2>/dev/null && wait "$guests" || true; stop_child; rm -rf "$WORK"' EXIT
  run_suites "${here[@]}"
  say "Waiting for the guests"
  wait "$guests" || true
  guests=
  cat "$WORK/guests.log"
}

# Fills `here` and `beside` with the indexes of the suites that can run.
assign_lanes() {
  local index either=()
  for index in "${!suites[@]}"; do
    case ${suites[index]} in
      system | rdma-6.*) beside+=("$index") ;;
      faults | oldest) either+=("$index") ;;
      rdma-host) ! find_rdma_address || here+=("$index") ;;
      *) here+=("$index") ;;
    esac
  done
  # That makes the lanes of a whole run about equally long.
  if ((${#here[@]} > 0 && ${#beside[@]} > 0)); then beside+=("${either[@]}"); else here+=("${either[@]}"); fi
}

command_main() {
  local suites=() targets=() options=() groups=(build mount) here=() beside=() tally=() index suite status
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
  if [[ " ${groups[*]} " == *" test "* ]]; then
    ensure_test_servers
    ensure_weed
  fi
  ! printf '%s\n' "${suites[@]}" | grep -qxE 'integration|oldest' || ensure_oldest_weed
  ! printf '%s\n' "${suites[@]}" | grep -qv san || build all

  assign_lanes
  mkdir "$WORK/reports"
  if ((${#here[@]} > 0 && ${#beside[@]} > 0)); then
    run_side_by_side
  else
    run_suites "${here[@]}" "${beside[@]}"
  fi

  for index in "${!suites[@]}"; do
    if [[ " ${here[*]} ${beside[*]} " == *" $index "* ]]; then
      status=$(cat "$WORK/reports/$index.status" 2>/dev/null || echo 1)
      tally+=(--ran "${suites[index]}" "$status" "$WORK/reports/$index.xml")
    else
      tally+=(--skipped "${suites[index]}" "$NO_RDMA")
    fi
  done
  scripts/python -m scripts.support.tally "${tally[@]}"
}
