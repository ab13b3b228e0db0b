# shellcheck shell=bash
# Configures and builds with CMake.

SW_BUILD_DIR=$(cd "$CALLER_DIR" && realpath --canonicalize-missing "${SW_BUILD_DIR:-$ROOT/build}")
export SW_BUILD_DIR

# build TARGET...: a folder that is already configured keeps its generator and settings.
build() {
  local flags
  read -ra flags <<<"${SW_CMAKE_FLAGS:-}"
  if [[ ! -e $SW_BUILD_DIR/CMakeCache.txt ]]; then
    ! have ninja || flags+=(-G Ninja)
    ! have ccache || flags+=(-DCMAKE_CXX_COMPILER_LAUNCHER=ccache)
  fi
  if ((${#flags[@]} > 0)) || [[ ! -e $SW_BUILD_DIR/build.ninja && ! -e $SW_BUILD_DIR/Makefile ]]; then
    step "Configuring" cmake -S "$ROOT" -B "$SW_BUILD_DIR" "${flags[@]}" || die "CMake failed; its reasons are above"
  fi
  say "Building in ${SW_BUILD_DIR#"$ROOT"/}"
  run_child cmake --build "$SW_BUILD_DIR" --parallel "$(nproc)" --target "$@" >&2 || die "the build failed"
}

build_programs() { build sw-rdma-kd sw-rdma-volume sw-rdma-ctl; }

# build_sanitized asan|tsan TARGET...: with clang, in a folder of that name inside the build folder.
build_sanitized() {
  local -A sanitizers=([asan]=address [tsan]=thread)
  local choices="-DCMAKE_C_COMPILER=clang-19 -DCMAKE_CXX_COMPILER=clang++-19 -DSW_SANITIZE=${sanitizers[$1]}"
  SW_BUILD_DIR=$SW_BUILD_DIR/$1 SW_CMAKE_FLAGS=$choices build "${@:2}"
}
