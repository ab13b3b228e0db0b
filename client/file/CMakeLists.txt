sw_library(sw_file
  SOURCES chunk_cache.cc chunk_map.cc compaction.cc content_editor.cc file_reader.cc file_writer.cc
          manifest_writer.cc page_merge.cc read_ahead.cc read_reply.cc write_back.cc
  PUBLIC sw_chunks)
