# shellcheck shell=bash

command_usage() {
  cat <<'USAGE'
Usage: ./run lint [CHECK...]

Runs the named checks, or all of them, on every file that git does not ignore. It changes no file.

  format  clang-format-19 on C++
  layers  includes point down the folders of docs/architecture.md
  shell   shellcheck
  python  flake8, and mypy --strict on the scripts, the benchmark and the harness
  tidy    clang-tidy-19 on C++; it builds first, and takes minutes
USAGE
}

# sources PATTERN...: fills `files`. Finding none is an error, since a check of nothing would pass.
sources() {
  local file
  files=()
  while IFS= read -rd '' file; do
    [[ ! -f $file ]] || files+=("$file")
  done < <(git ls-files -z --cached --others --exclude-standard -- "$@")
  ((${#files[@]} > 0)) || die "git lists no files for $*; lint needs a git checkout that is yours, or one listed in git's safe.directory"
}

lint_format() {
  sources '*.cc' '*.h'
  clang-format-19 --dry-run --Werror "${files[@]}"
}

lint_layers() { scripts/python -m scripts.support.layers; }

lint_shell() {
  sources '*'
  mapfile -t files < <(awk '/^#!.*sh$|^# shellcheck shell=/ { print FILENAME } { nextfile }' "${files[@]}")
  shellcheck --external-sources "${files[@]}"
}

lint_python() {
  local status=0
  sources '*.py'
  /usr/bin/python3 -m flake8 "${files[@]}" || status=1
  sources 'bench/*.py' 'scripts/*.py' 'tests/harness/*.py'
  /usr/bin/python3 -m mypy "${files[@]}" || status=1
  return "$status"
}

# Prints what the compiler is given, but for generated code: the batches, and any file that is in none.
compiled_units() {
  sed -n 's/^ *"file": "\(.*\)",\?$/\1/p' "$SW_BUILD_DIR/compile_commands.json" |
    grep -vF -e "$SW_BUILD_DIR/proto/" -e "$SW_BUILD_DIR/generated/" | sort -u
}

lint_tidy() {
  local unit missed
  build all
  sources '*.cc'
  compiled_units >"$WORK/units"
  missed=$(printf '%s\n' "${files[@]/#/$ROOT/}" | grep -vxFf <(
    while read -r unit; do echo "$unit" && sed -n 's/^#include "\(\/.*\)"$/\1/p' "$unit"; done <"$WORK/units"
  )) && die "no target compiles $missed; add it to its folder's CMakeLists.txt"
  # Each unit's findings are printed in one piece. Linux shares the processors between sessions, whatever `nice` says.
  # shellcheck disable=SC2016
  run_child xargs --delimiter='\n' --arg-file="$WORK/units" --max-args=1 --max-procs="$(nproc)" bash -c '
    nice 2>/dev/null >/proc/self/autogroup
    findings=$(clang-tidy-19 --quiet --config-file=.clang-tidy -p "$SW_BUILD_DIR" "$0" 2>&1) &&
      echo "    ${0#"$SW_BUILD_DIR"/} ($SECONDS s)" && exit
    echo "$findings"
    exit 1'
}

command_main() {
  local check files failed=() groups=(lint test)
  (($# > 0)) || set -- format layers shell python tidy
  for check; do
    declare -F "lint_$check" >/dev/null || die "no check '$check'; see ./run lint --help"
    [[ $check != tidy ]] || groups+=(build)
  done
  ensure_packages "${groups[@]}"
  for check; do
    say "Checking: $check"
    "lint_$check" || failed+=("$check")
  done
  ((${#failed[@]} == 0)) || die "these checks failed: ${failed[*]}"
  say "No findings"
}
