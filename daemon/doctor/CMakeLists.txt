sw_library(sw_doctor
  SOURCES cluster_checks.cc doctor.cc mount_checks.cc rdma_checks.cc
  PUBLIC sw_client sw_configuration
  PRIVATE sw_host sw_rdma_checks sw_rdma_reader)
