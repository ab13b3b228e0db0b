add_subdirectory(host)
add_subdirectory(handover)
add_subdirectory(vfs)
add_subdirectory(frontend)
add_subdirectory(settings)
add_subdirectory(doctor)
add_subdirectory(commands)

sw_library(sw_daemon
  SOURCES daemon.cc frontend_handle.cc service_notifier.cc reload.cc signals.cc reexec.cc upgrades.cc
  PUBLIC sw_fuse sw_client sw_configuration
  PRIVATE sw_kmod sw_commands)

add_executable(sw-rdma-kd program.cc ${SW_WAITING_MALLOC})
target_link_libraries(sw-rdma-kd PRIVATE sw_daemon)
install(TARGETS sw-rdma-kd DESTINATION ${CMAKE_INSTALL_BINDIR})
