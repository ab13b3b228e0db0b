sw_unit_test(disk_cache_test SOURCES disk_cache_test.cc LINK sw_disk_cache)
