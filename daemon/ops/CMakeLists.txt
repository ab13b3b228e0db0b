sw_library(sw_mount_ops
  SOURCES cache_filler.cc explainer.cc file_walk.cc mount_subject.cc optimizer.cc
  PUBLIC sw_disk_cache sw_doctor sw_ops sw_vfs)
