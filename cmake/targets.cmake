# How the project's targets are declared. Includes are written from the repository's root.

add_library(sw_settings INTERFACE)
target_include_directories(sw_settings INTERFACE ${PROJECT_SOURCE_DIR})
target_compile_definitions(sw_settings INTERFACE _FILE_OFFSET_BITS=64 SW_VERSION="${PROJECT_VERSION}")
# With g++ 12, -Wrestrict misfires inside std::string, and -Wsubobject-linkage takes a batch's files for headers.
target_compile_options(sw_settings INTERFACE
  -Wall -Wextra -Wshadow -Wnon-virtual-dtor -Wno-missing-field-initializers
  "$<$<CXX_COMPILER_ID:GNU>:-Wno-restrict;-Wno-subobject-linkage>" $<$<BOOL:${SW_WERROR}>:-Werror>)
target_link_options(sw_settings INTERFACE LINKER:--as-needed)

# Only a build with a sanitizer has precompiled headers.
function(sw_use_usual_headers name)
  if(SW_SANITIZE)
    target_precompile_headers(${name} REUSE_FROM sw_usual_headers)
  endif()
endfunction()

# An edit waits for its whole batch, so 13 files are split 7 and 6 rather than 12 and 1.
function(sw_even_out_batches name)
  get_target_property(sources ${name} SOURCES)
  list(LENGTH sources files)
  math(EXPR batches "(${files} + ${CMAKE_UNITY_BUILD_BATCH_SIZE} - 1) / ${CMAKE_UNITY_BUILD_BATCH_SIZE}")
  math(EXPR size "(${files} + ${batches} - 1) / ${batches}")
  set_target_properties(${name} PROPERTIES UNITY_BUILD_BATCH_SIZE ${size})
endfunction()

# sw_library(NAME SOURCES a.cc ... [PUBLIC target ...] [PRIVATE target ...])
function(sw_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;PUBLIC;PRIVATE" ${ARGN})
  add_library(${name} STATIC ${ARG_SOURCES})
  target_link_libraries(${name} PUBLIC sw_settings ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
  sw_even_out_batches(${name})
  sw_use_usual_headers(${name})
endfunction()

# sw_unit_test(NAME SOURCES a_test.cc ... LINK target ...) builds tests/NAME and registers it with CTest.
function(sw_unit_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LINK" ${ARGN})
  if(SW_SANITIZE STREQUAL thread AND NOT name IN_LIST SW_TESTS_WITHOUT_GRPC)
    return()
  endif()
  add_executable(${name} ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE sw_test_main ${ARG_LINK})
  sw_even_out_batches(${name})
  sw_use_usual_headers(${name})
  # Compile time matters more than run time here.
  target_compile_options(${name} PRIVATE -O0)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  if(SW_SANITIZE)
    add_dependencies(sw-sanitized-tests ${name})
  endif()
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300)
endfunction()

# sw_proto(NAME FILE) compiles FILE, with its gRPC stubs, for `#include "proto/<stem>.grpc.pb.h"`.
function(sw_proto name file)
  get_filename_component(stem ${file} NAME_WE)
  set(root ${PROJECT_BINARY_DIR}/generated)
  set(base ${root}/proto/${stem})
  file(MAKE_DIRECTORY ${root}/proto)
  add_custom_command(
    OUTPUT ${base}.pb.cc ${base}.pb.h ${base}.grpc.pb.cc ${base}.grpc.pb.h
    COMMAND ${PROTOC} -I${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=${root}/proto --grpc_out=${root}/proto
            --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN} ${file}
    DEPENDS ${file})
  add_library(${name} STATIC ${base}.pb.cc ${base}.grpc.pb.cc)
  target_include_directories(${name} SYSTEM PUBLIC ${root})
  target_link_libraries(${name} PUBLIC PkgConfig::GRPC)
endfunction()

# clang names one of fmt 9's templates differently from the GCC that built the library, so it has to compile its own.
if(CMAKE_CXX_COMPILER_ID STREQUAL Clang AND NOT SW_SANITIZE)
  target_compile_options(sw_settings INTERFACE "SHELL:-include fmt/format.h")
endif()
