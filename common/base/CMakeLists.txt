sw_library(sw_base
  SOURCES buffer_pool.cc clock.cc concurrency_limiter.cc config_file.cc escape.cc grace.cc host_port.cc interrupt.cc
          log.cc log_file.cc mapping.cc memory_limits.cc option_manuals.cc options.cc parse.cc periodic.cc random.cc
          result.cc retry.cc service.cc small_file.cc spin.cc stall.cc start_thread.cc thread_pool.cc
  PUBLIC fmt::fmt Threads::Threads
  PRIVATE Boost::headers PkgConfig::SYSTEMD cxxopts::cxxopts spdlog::spdlog)

# For the programs that must outlast a shortage of memory. A sanitizer brings an allocator of its own.
add_library(sw_waiting_malloc OBJECT waiting_malloc.cc)
target_link_libraries(sw_waiting_malloc PRIVATE sw_settings)
set(SW_WAITING_MALLOC $<$<NOT:$<BOOL:${SW_SANITIZE}>>:$<TARGET_OBJECTS:sw_waiting_malloc>> CACHE INTERNAL "")
