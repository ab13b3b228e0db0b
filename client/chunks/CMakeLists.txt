add_subdirectory(disk_cache)
add_subdirectory(rdma)

sw_library(sw_chunks
  SOURCES block_sums.cc http_needles.cc needle_codec.cc needle_route.cc range_checker.cc fetcher.cc uploader.cc
          liveness.cc volume_directory.cc volume_syncer.cc watched_client.cc
  PUBLIC sw_meta sw_telemetry sw_net
  PRIVATE OpenSSL::Crypto PkgConfig::ISAL)

sw_library(sw_sync_client SOURCES grpc_sync_client.cc PUBLIC sw_chunks PRIVATE sw_grpc_security sw_sync_proto)
