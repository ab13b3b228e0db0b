add_subdirectory(views)

sw_library(sw_telemetry
  SOURCES client_stats.cc io_counters.cc moved.cc requests.cc session.cc trace.cc
  PUBLIC sw_seaweed)
