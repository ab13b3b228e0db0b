sw_library(sw_reader_options SOURCES reader_options.cc PUBLIC sw_fabric_options sw_seaweed)

sw_library(sw_rdma_reader
  SOURCES capability_cache.cc connection_set.cc control_channel.cc control_client.cc exporter_link.cc link.cc
          late_reader.cc rdma_reader.cc server_path.cc vendor_client.cc vendor_finder.cc vendor_link.cc vendor_schema.cc
  PUBLIC sw_env sw_rdma sw_reader_options
  PRIVATE sw_reflection_proto sw_volume_proto)
