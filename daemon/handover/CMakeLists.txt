set(generated ${PROJECT_BINARY_DIR}/generated)
add_custom_command(
  OUTPUT ${generated}/daemon/handover/state.pb.cc ${generated}/daemon/handover/state.pb.h
  COMMAND ${PROTOC} -I${PROJECT_SOURCE_DIR} --cpp_out=${generated} ${CMAKE_CURRENT_SOURCE_DIR}/state.proto
  DEPENDS state.proto)
add_library(sw_state_proto STATIC ${generated}/daemon/handover/state.pb.cc)
set_target_properties(sw_state_proto PROPERTIES UNITY_BUILD OFF)  # so that the linter knows it for generated code
target_include_directories(sw_state_proto SYSTEM PUBLIC ${generated})
target_link_libraries(sw_state_proto PUBLIC PkgConfig::GRPC)

sw_library(sw_handover_state SOURCES saved_state.cc state_store.cc PUBLIC sw_base sw_state_proto)
sw_library(sw_handover SOURCES bundle.cc PUBLIC sw_handover_state sw_host)
