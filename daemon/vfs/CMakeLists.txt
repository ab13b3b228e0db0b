sw_library(sw_vfs
  SOURCES directories.cc files.cc node.cc node_table.cc tree.cc
  PUBLIC sw_data)
