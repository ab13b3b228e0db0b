#pragma once

#include <optional>
#include <string>

#include "common/base/log.h"
#include "common/base/options.h"
#include "common/seaweed/server_address.h"
#include "daemon/transport/rdma/rdma_reader.h"

namespace sw {

enum class RdmaMode { kAuto, kOff, kRequire };

// Everything that a user can tell the daemon.
struct Settings {
  std::optional<FilerAddress> filer;
  std::string mount_point;
  log::Level log_level{};
  std::uint64_t memory_budget = 0;
  Duration retry_time{};
  RdmaMode rdma_mode{};
  RdmaReaderOptions rdma;

  // The parts of the budget: data on its way to readers, and needles that are being decoded.
  std::uint64_t read_pool_bytes() const { return memory_budget / 8 * 3; }
  std::uint64_t scratch_pool_bytes() const { return memory_budget / 8; }

  // What no single option can tell.
  Status check() const;
};

// Sets the defaults, and returns the table that fills in the rest.
OptionTable define_options(Settings& settings);

}  // namespace sw
