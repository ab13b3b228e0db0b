sw_library(sw_filer
  SOURCES capabilities.cc cluster_mutex.cc entry.cc entry_codec.cc event_stream.cc filer_set.cc grpc_filer.cc id_map.cc
          path.cc path_rules.cc stream_lag.cc
  PUBLIC sw_seaweed
  PRIVATE sw_grpc_security sw_meters sw_net sw_filer_proto Boost::headers nlohmann_json::nlohmann_json)
