# All that runs without gRPC or a device.
sw_library(sw_exporter
  SOURCES accounts.cc admission.cc admission_acceptor.cc exporter.cc directory_watch.cc lease_table.cc needle.cc
          needle_index.cc pin_budget.cc read_only_file.cc test_file.cc volume.cc volume_files.cc
          volume_info.cc volume_set.cc whole_volumes.cc
  PUBLIC sw_telemetry
  PRIVATE nlohmann_json::nlohmann_json)

find_library(GRPC_REFLECTION grpc++_reflection HINTS ${GRPC_grpc++_LIBDIR} REQUIRED)

sw_library(sw_exporter_ops
  SOURCES doctor.cc exporter_status.cc options.cc
  PUBLIC sw_exporter sw_views sw_rdma_checks)

add_executable(sw-rdma-volume control_plane.cc listener_set.cc main.cc signing_check.cc verbs_fabric.cc
                              volume_server.cc ${SW_WAITING_MALLOC})
target_link_libraries(sw-rdma-volume PRIVATE sw_exporter_ops sw_grpc_security sw_volume_proto ${GRPC_REFLECTION})
install(TARGETS sw-rdma-volume COMPONENT volume)
