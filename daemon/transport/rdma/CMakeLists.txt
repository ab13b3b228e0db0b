sw_library(sw_rdma_reader
  SOURCES capability_cache.cc control_client.cc link.cc rdma_reader.cc server_path.cc
  PUBLIC sw_rdma sw_seaweed
  PRIVATE sw_volume_proto)
