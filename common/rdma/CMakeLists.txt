# Apart, so that the mount helper needs no verbs.
sw_library(sw_fabric_options SOURCES fabric_options.cc PUBLIC sw_base)

sw_library(sw_rdma
  SOURCES connection.cc contexts.cc device.cc device_events.cc event_thread.cc listener.cc
          neighbours.cc queue_pair.cc region.cc verbs.cc
  PUBLIC sw_fabric_options sw_telemetry
  PRIVATE PkgConfig::RDMA)

sw_library(sw_rdma_checks SOURCES host_checks.cc ports.cc route_checks.cc PUBLIC sw_rdma PRIVATE PkgConfig::RDMA)
