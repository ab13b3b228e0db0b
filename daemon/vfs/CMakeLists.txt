sw_library(sw_vfs
  SOURCES attribute_editor.cc coherence.cc committer.cc directories.cc file_ahead.cc file_creation.cc file_reading.cc
          file_syncing.cc files.cc freshness.cc hidden_files.cc kernel_size.cc memory_meter.cc mount_root.cc moves.cc
          name_ahead.cc names.cc node.cc node_handover.cc node_ref.cc node_table.cc page_versions.cc
          path_locks.cc refills.cc reporter.cc space.cc transfer.cc tree.cc trimmer.cc
          unnamed_files.cc vfs.cc walk_scope.cc write_once.cc
          locks/leases.cc locks/lock_store.cc locks/lock_waiters.cc locks/locks.cc locks/range_table.cc
  PUBLIC sw_file sw_handover_state)
