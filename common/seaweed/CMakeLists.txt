sw_library(sw_seaweed
  SOURCES checksum.cc file_id.cc server_address.cc
  PUBLIC sw_base
  PRIVATE PkgConfig::ISAL)
