# All targets share one program; docs/testing.md says how to add one.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
set(libraries sw_disk_cache sw_exporter sw_filer_proto sw_handover_state sw_kmod sw_mount_helper sw_rdma_reader
              sw_security)

if(NOT SW_SANITIZE STREQUAL address)
  # Never built; this tells clang-tidy how they are compiled.
  add_library(sw-fuzz OBJECT EXCLUDE_FROM_ALL ${sources})
  target_link_libraries(sw-fuzz PRIVATE ${libraries})
  return()
endif()

add_executable(sw-fuzz ${sources})
target_link_libraries(sw-fuzz PRIVATE ${libraries})
target_link_options(sw-fuzz PRIVATE -fsanitize=fuzzer)
sw_use_usual_headers(sw-fuzz)
add_dependencies(sw-sanitized-tests sw-fuzz)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${sources})
foreach(source IN LISTS sources)
  file(STRINGS ${source} lines REGEX "^SW_FUZZ\\(")
  string(REGEX MATCHALL "SW_FUZZ\\([a-z_]+" names "${lines}")
  string(REPLACE "SW_FUZZ(" "" names "${names}")
  foreach(name IN LISTS names)
    add_test(NAME fuzz_${name} COMMAND sw-fuzz --target=${name} -seed=1 -runs=3000 -max_total_time=3)
  endforeach()
endforeach()
