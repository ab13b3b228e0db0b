sw_library(sw_view_options SOURCES options.cc PUBLIC sw_net)

# All that sw-rdma-ctl needs.
sw_library(sw_control SOURCES control_socket.cc json.cc PUBLIC sw_telemetry sw_net nlohmann_json::nlohmann_json)

sw_library(sw_views
  SOURCES bus.cc commands.cc console.cc metrics.cc outbox.cc record_formats.cc sink.cc web_routes.cc
  PUBLIC sw_control sw_view_options
  PRIVATE OpenSSL::Crypto PkgConfig::PROMETHEUS PkgConfig::SYSTEMD)
