sw_library(sw_rdma
  SOURCES connection.cc contexts.cc device.cc device_events.cc event_thread.cc fabric_options.cc listener.cc
          neighbours.cc queue_pair.cc region.cc verbs.cc
  PUBLIC sw_base
  PRIVATE PkgConfig::RDMA)
