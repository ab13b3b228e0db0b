sw_library(sw_fuse
  SOURCES asked.cc attribute_operations.cc backlog.cc connection.cc file_operations.cc fuse_mount.cc late_changes.cc
          lock_operations.cc mount_point.cc name_operations.cc notifier.cc operations.cc receivers.cc repeats.cc
          signals.cc
  PUBLIC sw_frontend sw_host
  PRIVATE PkgConfig::FUSE)
target_compile_definitions(sw_fuse PRIVATE FUSE_USE_VERSION=312)
