add_subdirectory(filer)
add_subdirectory(transport)
add_subdirectory(data)
add_subdirectory(vfs)
add_subdirectory(frontend)

add_executable(sw-rdma-kd main.cc settings.cc startup.cc)
target_link_libraries(sw-rdma-kd PRIVATE sw_fuse sw_rdma_reader nlohmann_json::nlohmann_json)
install(TARGETS sw-rdma-kd DESTINATION ${CMAKE_INSTALL_BINDIR})
