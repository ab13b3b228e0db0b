sw_library(sw_rdma_reader
  SOURCES capability_cache.cc connection_set.cc control_channel.cc control_client.cc exporter_link.cc link.cc
          late_reader.cc rdma_reader.cc server_path.cc vendor_client.cc vendor_finder.cc vendor_link.cc vendor_schema.cc
          reader_options.cc
  PUBLIC sw_rdma sw_seaweed
  PRIVATE sw_grpc_security sw_telemetry sw_reflection_proto sw_volume_proto)
