sw_library(sw_kmod
  SOURCES attribute_operations.cc device.cc dirty_marks.cc file_operations.cc inodes.cc inherited_cache.cc listings.cc
          module_frontend.cc name_operations.cc open_files.cc operations.cc paths.cc pusher.cc receivers.cc wire.cc
  PUBLIC sw_frontend)
