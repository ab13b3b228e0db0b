sw_unit_test(rdma_test
  SOURCES capability_cache_test.cc connection_test.cc options_test.cc server_path_test.cc
  LINK sw_rdma_reader)
