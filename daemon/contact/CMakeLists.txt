sw_library(sw_startup
  SOURCES startup.cc topology.cc
  PUBLIC sw_configuration sw_sync_client
  PRIVATE sw_grpc_security nlohmann_json::nlohmann_json)
