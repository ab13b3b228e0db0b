sw_library(sw_commands
  SOURCES cache_filler.cc explainer.cc file_walk.cc mount_status.cc optimizer.cc
  PUBLIC sw_disk_cache sw_doctor sw_views sw_vfs)
