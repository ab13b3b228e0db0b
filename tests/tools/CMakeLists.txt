set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

add_executable(client-cat client_cat.cc)
target_link_libraries(client-cat PRIVATE sw_client)

add_executable(rdma-probe rdma_probe.cc)
target_link_libraries(rdma-probe PRIVATE sw_rdma)

add_executable(rdma-stream rdma_stream.cc)
target_link_libraries(rdma-stream PRIVATE sw_rdma_reader)

# For LD_PRELOAD.
add_library(block-device-mount MODULE block_device_mount.cc)
target_link_libraries(block-device-mount PRIVATE sw_settings)
add_library(copy-counter MODULE copy_counter.cc)
target_link_libraries(copy-counter PRIVATE sw_settings ${CMAKE_DL_LIBS})
add_library(failing-verbs MODULE failing_verbs.cc)
target_link_libraries(failing-verbs PRIVATE sw_settings ${CMAKE_DL_LIBS})
add_library(writable-pins MODULE writable_pins.cc)
target_link_libraries(writable-pins PRIVATE sw_settings ${CMAKE_DL_LIBS})

add_custom_target(guest-bench-tools DEPENDS rdma-stream copy-counter writable-pins)
