sw_library(sw_meta
  SOURCES acl.cc capabilities.cc cluster_locks.cc entry.cc entry_codec.cc event_stream.cc filer_set.cc grpc_filer.cc
          id_map.cc odd_keys.cc path.cc path_rules.cc store_check.cc stream_lag.cc transaction.cc ttl.cc
          versioned_buckets.cc
  PUBLIC sw_seaweed
  PRIVATE sw_grpc_security sw_telemetry sw_net sw_filer_proto Boost::headers nlohmann_json::nlohmann_json)
