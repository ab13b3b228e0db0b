sw_library(sw_security
  SOURCES base64.cc security.cc security_file.cc tls_context.cc token.cc
  PUBLIC sw_seaweed
  PRIVATE nlohmann_json::nlohmann_json OpenSSL::SSL PkgConfig::TOML)

sw_library(sw_grpc_security SOURCES grpc_channel.cc grpc_keyring.cc PUBLIC sw_security PkgConfig::GRPC)
