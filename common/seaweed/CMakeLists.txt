sw_library(sw_seaweed
  SOURCES checksum.cc file_id.cc name_encoding.cc server_address.cc
  PUBLIC sw_base
  PRIVATE Boost::headers PkgConfig::ISAL)
