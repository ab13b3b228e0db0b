sw_library(sw_mount_helper
  SOURCES arguments.cc frontend_choice.cc fuse_mounting.cc launcher.cc module_mount.cc module_mounting.cc
          mount_command.cc request.cc supervisor.cc helper_locks.cc umount_command.cc waiting.cc
  PUBLIC sw_configuration)
target_compile_definitions(sw_mount_helper PRIVATE SW_BINDIR="${CMAKE_INSTALL_FULL_BINDIR}")

add_executable(mount.seaweedvfs main.cc)
target_link_libraries(mount.seaweedvfs PRIVATE sw_mount_helper)

# A FUSE mount's type is fuse.seaweedvfs, so mount(8) and umount(8) look for these.
set(other_names mount.fuse.seaweedvfs umount.fuse.seaweedvfs)
foreach(name IN LISTS other_names)
  add_custom_command(TARGET mount.seaweedvfs POST_BUILD
    COMMAND ${CMAKE_COMMAND} -E create_symlink mount.seaweedvfs ${PROJECT_BINARY_DIR}/${name})
endforeach()

install(TARGETS mount.seaweedvfs DESTINATION ${CMAKE_INSTALL_SBINDIR})
configure_file(install_links.cmake.in install_links.cmake @ONLY)
install(SCRIPT ${CMAKE_CURRENT_BINARY_DIR}/install_links.cmake)
