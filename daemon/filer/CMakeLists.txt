sw_library(sw_filer
  SOURCES cluster_mutex.cc entry.cc entry_codec.cc filer_set.cc grpc_filer.cc id_map.cc path.cc
  PUBLIC sw_seaweed
  PRIVATE sw_grpc_security sw_meters sw_net sw_filer_proto Boost::headers)
