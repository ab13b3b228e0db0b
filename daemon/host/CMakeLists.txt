sw_library(sw_host
  SOURCES child.cc helper_socket.cc module_state.cc mount_flags.cc mount_table.cc record.cc units.cc
  PUBLIC sw_base
  PRIVATE PkgConfig::MOUNT)
