find_package(doctest REQUIRED)

add_library(sw_test_main STATIC unit/main.cc)
target_link_libraries(sw_test_main PUBLIC sw_settings doctest::doctest)
target_compile_options(sw_test_main PRIVATE -O0)

add_subdirectory(unit/base)
add_subdirectory(unit/rdma)
add_subdirectory(unit/exporter)
add_subdirectory(unit/daemon)
add_subdirectory(unit/disk_cache)
add_subdirectory(unit/handover)
add_subdirectory(unit/mounting)
add_subdirectory(tools)
