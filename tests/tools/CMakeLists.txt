add_executable(rdma-probe rdma_probe.cc)
target_link_libraries(rdma-probe PRIVATE sw_rdma)
set_target_properties(rdma-probe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
