sw_unit_test(rdma_test
  SOURCES capability_cache_test.cc connection_set_test.cc connection_test.cc control_client_test.cc
          device_events_test.cc exporter_link_test.cc late_reader_test.cc options_test.cc rdma_reader_test.cc
          replicas_test.cc server_path_test.cc vendor_client_test.cc vendor_path_test.cc
  LINK sw_rdma_reader sw_reflection_proto sw_chunks sw_volume_proto)
