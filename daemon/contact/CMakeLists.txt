sw_library(sw_startup
  SOURCES grpc_sync_client.cc startup.cc topology.cc
  PUBLIC sw_configuration sw_transport
  PRIVATE sw_grpc_security sw_sync_proto nlohmann_json::nlohmann_json)
