add_subdirectory(host)
add_subdirectory(handover)
add_subdirectory(filer)
add_subdirectory(transport)
add_subdirectory(data)
add_subdirectory(vfs)
add_subdirectory(frontend)

sw_library(sw_configuration SOURCES configuration.cc settings.cc PUBLIC sw_filer sw_host sw_rdma_reader)

sw_library(sw_daemon
  SOURCES daemon.cc presence.cc rdma_start.cc reload.cc signals.cc succession.cc startup.cc
  PUBLIC sw_configuration sw_fuse
  PRIVATE sw_disk_cache sw_grpc_security sw_net sw_kmod nlohmann_json::nlohmann_json)

add_executable(sw-rdma-kd program.cc)
target_link_libraries(sw-rdma-kd PRIVATE sw_daemon)
install(TARGETS sw-rdma-kd DESTINATION ${CMAKE_INSTALL_BINDIR})
