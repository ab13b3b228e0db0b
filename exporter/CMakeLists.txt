# All that runs without gRPC or a device.
sw_library(sw_exporter
  SOURCES admission.cc doorkeeper.cc exporter.cc folder_watch.cc lease_table.cc mapping.cc needle.cc needle_index.cc
          pin_budget.cc read_only_file.cc volume.cc volume_info.cc volume_set.cc whole_volumes.cc
  PUBLIC sw_base sw_seaweed
  PRIVATE nlohmann_json::nlohmann_json)

find_library(GRPC_REFLECTION grpc++_reflection HINTS ${GRPC_grpc++_LIBDIR} REQUIRED)

add_executable(sw-rdma-volume control_plane.cc listener_keeper.cc main.cc options.cc signing_check.cc verbs_fabric.cc
                              volume_server.cc)
target_link_libraries(sw-rdma-volume PRIVATE sw_exporter sw_grpc_security sw_net sw_rdma sw_volume_proto ${GRPC_REFLECTION})
install(TARGETS sw-rdma-volume COMPONENT volume)
