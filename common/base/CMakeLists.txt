sw_library(sw_base
  SOURCES buffer_pool.cc clock.cc config_file.cc escape.cc host_port.cc interrupt.cc log.cc log_file.cc mapping.cc
          memory_limits.cc options.cc parse.cc periodic.cc random.cc result.cc retry.cc service.cc small_file.cc spin.cc
          stall.cc start_thread.cc thread_pool.cc
  PUBLIC fmt::fmt Threads::Threads
  PRIVATE Boost::headers PkgConfig::SYSTEMD cxxopts::cxxopts spdlog::spdlog)
