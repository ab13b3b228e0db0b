# It links neither gRPC nor verbs, so that it starts at once and works where those are broken.
sw_library(sw_ctl_text SOURCES arguments.cc terminal.cc text.cc PUBLIC sw_telemetry)

add_executable(sw-rdma-ctl
  answers.cc daemons.cc doctor.cc explain.cc main.cc optimize.cc paths.cc status.cc steering.cc sync.cc top.cc
  warm.cc watching.cc)
target_link_libraries(sw-rdma-ctl PRIVATE sw_control sw_ctl_text sw_host sw_seaweed)
install(TARGETS sw-rdma-ctl COMPONENT ctl)
