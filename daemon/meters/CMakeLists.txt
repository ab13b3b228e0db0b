sw_library(sw_meters SOURCES moved.cc requests.cc servers.cc waits.cc PUBLIC sw_counters)
