sw_unit_test(exporter_test
  SOURCES admission_test.cc eligibility_test.cc fixtures.cc lease_test.cc many_volumes_test.cc needle_index_test.cc
          revocation_test.cc sharing_test.cc whole_volumes_test.cc
  LINK sw_exporter)
