sw_library(sw_counters SOURCES grace.cc io_counters.cc session.cc trace.cc PUBLIC sw_seaweed)
