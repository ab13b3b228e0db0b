sw_library(sw_fuse
  SOURCES fuse_mount.cc mount_point.cc operations.cc receivers.cc signals.cc
  PUBLIC sw_frontend
  PRIVATE PkgConfig::FUSE)
target_compile_definitions(sw_fuse PRIVATE FUSE_USE_VERSION=312)
