sw_unit_test(rdma_test
  SOURCES capability_cache_test.cc connection_set_test.cc connection_test.cc device_events_test.cc
          exporter_link_test.cc late_reader_test.cc options_test.cc replicas_test.cc server_path_test.cc
          vendor_path_test.cc
  LINK sw_rdma_reader sw_chunks)

# These make real gRPC calls, and so can't run under ThreadSanitizer.
sw_unit_test(rdma_control_test
  SOURCES control_client_test.cc rdma_reader_test.cc vendor_client_test.cc
  LINK sw_rdma_reader sw_reflection_proto sw_volume_proto)
