sw_library(sw_rdma
  SOURCES connection.cc device.cc event_thread.cc fabric_options.cc listener.cc neighbours.cc queue_pair.cc
          region.cc verbs.cc
  PUBLIC sw_base
  PRIVATE PkgConfig::RDMA)
