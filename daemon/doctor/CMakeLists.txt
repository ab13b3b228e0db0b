sw_library(sw_doctor
  SOURCES cluster_checks.cc doctor.cc mount_checks.cc rdma_checks.cc
  PUBLIC sw_telemetry sw_startup
  PRIVATE sw_host sw_rdma_checks)
