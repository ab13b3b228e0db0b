# The benchmark's own programs. None is installed.
add_custom_target(sw-bench)

# sw_bench_tool(NAME SOURCE LIBRARY...)
function(sw_bench_tool name source)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE ${ARGN})
  add_dependencies(sw-bench ${name})
endfunction()

sw_bench_tool(sw-bench-load load.cc sw_base PkgConfig::ISAL)
sw_bench_tool(sw-bench-relay relay.cc sw_base)
sw_bench_tool(sw-bench-instant-kd instant_daemon.cc sw_daemon)
sw_bench_tool(sw-bench-memory-fuse memory_fuse.cc sw_base PkgConfig::FUSE)
target_compile_definitions(sw-bench-memory-fuse PRIVATE FUSE_USE_VERSION=312)
