cmake_minimum_required(VERSION 3.22)
project(seaweedfs-vfs-rdma VERSION 0.1.0 LANGUAGES C CXX)

option(SW_WERROR "Treat compiler warnings as errors" OFF)
option(SW_TESTS "Build the tests" ON)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# Most of a file's compile and lint time goes on the headers that all share, so a target's files are compiled together.
# Their private names must therefore differ.
option(CMAKE_UNITY_BUILD "Compile each target's files in batches" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 12)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# The exporter and its files are the component "volume", and sw-rdma-ctl is "ctl".
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME client)
include(GNUInstallDirs)
include(cmake/dependencies.cmake)
include(cmake/targets.cmake)
include(cmake/sanitizers.cmake)
include(cmake/coverage.cmake)

add_subdirectory(proto)
add_subdirectory(common/base)
add_subdirectory(common/seaweed)
add_subdirectory(common/security)
add_subdirectory(common/net)
add_subdirectory(common/telemetry)
add_subdirectory(common/rdma)
add_subdirectory(client)
add_subdirectory(exporter)
add_subdirectory(daemon)
add_subdirectory(mount-helper)
add_subdirectory(ctl)
add_subdirectory(systemd)
add_subdirectory(packaging)

if(SW_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench/tools)
else()
  add_subdirectory(bench/tools EXCLUDE_FROM_ALL)
endif()
