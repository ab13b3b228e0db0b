sw_library(sw_filer
  SOURCES entry.cc entry_codec.cc grpc_filer.cc path.cc
  PUBLIC sw_seaweed
  PRIVATE sw_filer_proto Boost::headers)
