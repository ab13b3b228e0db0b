add_subdirectory(views)

sw_library(sw_telemetry
  SOURCES grace.cc io_counters.cc moved.cc requests.cc servers.cc session.cc trace.cc waits.cc
  PUBLIC sw_seaweed)
