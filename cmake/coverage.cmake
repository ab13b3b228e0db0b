# Builds with line counters, for `./run coverage`.

option(SW_COVERAGE "Count the lines that run; needs clang" OFF)

if(SW_COVERAGE)
  # %c keeps the counters in a mapped file, so that a daemon which a test kills still counts.
  set(counting -fprofile-instr-generate=${PROJECT_BINARY_DIR}/profiles/%c%m.profraw)
  set(CMAKE_CXX_FLAGS_RELEASE "-O1 -DNDEBUG")
  target_compile_options(sw_settings INTERFACE
    ${counting} -fcoverage-mapping -fprofile-update=atomic "SHELL:-mllvm -runtime-counter-relocation")
  target_link_options(sw_settings INTERFACE ${counting})
endif()
