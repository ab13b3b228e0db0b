sw_library(sw_sharing SOURCES checker.cc history.cc model.cc posix_fleet.cc survey.cc workload.cc PUBLIC sw_file)

add_executable(share-names share_names.cc)
target_link_libraries(share-names PRIVATE sw_sharing)
set_target_properties(share-names PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

sw_unit_test(sharing_test SOURCES checker_test.cc LINK sw_sharing)
