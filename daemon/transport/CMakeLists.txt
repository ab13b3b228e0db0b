add_subdirectory(rdma)

sw_library(sw_transport
  SOURCES block_sums.cc http_needles.cc needle_codec.cc needle_route.cc range_checker.cc transport.cc uploader.cc
          liveness.cc volume_directory.cc volume_syncer.cc watched_client.cc
  PUBLIC sw_filer sw_meters sw_net
  PRIVATE OpenSSL::Crypto PkgConfig::ISAL)
