sw_unit_test(daemon_test
  SOURCES block_sums_test.cc chunk_map_test.cc cluster_locks_test.cc file_reader_test.cc fuse_init_test.cc http_client_test.cc
          kernel_size_test.cc concurrency_limiter_test.cc refills_test.cc
          lock_waiters_test.cc node_table_test.cc path_locks_test.cc path_rules_test.cc range_table_test.cc
          read_ahead_test.cc repeats_test.cc stream_lag_test.cc tcp_stream_test.cc transfer_test.cc uploader_test.cc
          watched_client_test.cc writing_test.cc
  LINK sw_fuse sw_vfs)
