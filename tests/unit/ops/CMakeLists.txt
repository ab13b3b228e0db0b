sw_unit_test(ops_test SOURCES counters_test.cc sink_test.cc views_test.cc LINK sw_ctl_text sw_views)
