sw_library(sw_data
  SOURCES chunk_cache.cc chunk_map.cc file_reader.cc read_ahead.cc read_reply.cc
  PUBLIC sw_transport)
