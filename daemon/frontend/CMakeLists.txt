sw_library(sw_frontend SOURCES posix.cc PUBLIC sw_handover sw_vfs)

add_subdirectory(fuse)
add_subdirectory(kmod)
