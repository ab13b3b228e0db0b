sw_library(sw_disk_cache
  SOURCES cache_directory.cc chunk_file.cc chunk_name.cc disk_cache.cc ledger.cc shard.cc
  PUBLIC sw_chunks
  PRIVATE OpenSSL::Crypto)
