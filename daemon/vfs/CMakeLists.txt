sw_library(sw_vfs
  SOURCES attribute_editor.cc coherence.cc committer.cc directories.cc files.cc hidden_files.cc moves.cc names.cc
          node.cc node_table.cc path_locks.cc space.cc tree.cc
  PUBLIC sw_data)
