add_subdirectory(rdma)

sw_library(sw_transport
  SOURCES http_needles.cc needle_codec.cc needle_route.cc transport.cc uploader.cc
          liveness.cc volume_directory.cc watched_client.cc
  PUBLIC sw_filer sw_meters sw_net
  PRIVATE OpenSSL::Crypto PkgConfig::ISAL)
