sw_unit_test(base_test SOURCES buffer_pool_test.cc service_test.cc text_test.cc waiting_test.cc LINK sw_seaweed)
