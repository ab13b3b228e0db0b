# What options are parsed into, apart, so that the mount helper needs no gRPC.
sw_library(sw_meta_types SOURCES id_map.cc path.cc PUBLIC sw_seaweed)

sw_library(sw_meta
  SOURCES acl.cc capabilities.cc cluster_locks.cc entry.cc entry_codec.cc event_stream.cc filer_set.cc grpc_filer.cc
          odd_keys.cc path_rules.cc store_check.cc stream_lag.cc transaction.cc ttl.cc
          versioned_buckets.cc
  PUBLIC sw_env sw_meta_types
  PRIVATE sw_net sw_filer_proto Boost::headers nlohmann_json::nlohmann_json)
