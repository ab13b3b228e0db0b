# Builds with a sanitizer, for `./run test asan tsan` and `./run fuzz`. Any report ends the program.

set(SW_SANITIZE "" CACHE STRING "clang's sanitizer: address (with undefined behaviour and fuzzers) or thread")

if(NOT SW_SANITIZE)
  return()
elseif(NOT CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  message(FATAL_ERROR "SW_SANITIZE needs clang; configure a new folder with -DCMAKE_CXX_COMPILER=clang++-19")
elseif(SW_SANITIZE STREQUAL address)
  set(sanitizers -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all)
  add_compile_options(-fsanitize-coverage-ignorelist=${CMAKE_CURRENT_LIST_DIR}/not_fuzzed.txt)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
elseif(SW_SANITIZE STREQUAL thread)
  set(sanitizers -fsanitize=thread)
else()
  message(FATAL_ERROR "SW_SANITIZE is '${SW_SANITIZE}'; use address or thread")
endif()

# Compile time matters more than run time here, so nothing is optimised and the usual headers are compiled once.
set(CMAKE_CXX_FLAGS_RELEASE "-O0 -gline-tables-only -DNDEBUG")
add_compile_options(${sanitizers} -pthread)
add_link_options(${sanitizers})

# Debian's gRPC is not instrumented, so ThreadSanitizer would miss its locks and report races that are none.
set(SW_TESTS_WITHOUT_GRPC base_test daemon_test disk_cache_test exporter_test handover_test ops_test rdma_test)
add_custom_target(sw-sanitized-tests)

file(CONFIGURE OUTPUT empty.cc CONTENT "")
add_library(sw_usual_headers OBJECT ${PROJECT_BINARY_DIR}/empty.cc)
target_link_libraries(sw_usual_headers PRIVATE sw_settings fmt::fmt)
target_precompile_headers(sw_usual_headers PRIVATE
  <algorithm> <array> <atomic> <chrono> <condition_variable> <deque> <filesystem> <fstream> <functional> <future> <list>
  <map> <memory> <mutex> <optional> <random> <ranges> <set> <shared_mutex> <span> <sstream> <string> <thread>
  <unordered_map> <unordered_set> <variant> <vector> <fmt/format.h>)
