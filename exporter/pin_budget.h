#pragma once

#include <cstdint>
#include <optional>

#include "common/base/bytes.h"

namespace sw::exporter {

// With less than this, RDMA is not worth offering.
inline constexpr std::uint64_t kMinPinBudget = 64 * kKiB;

struct PinBudget {
  std::uint64_t bytes = 0;
  bool cut_by_memlock = false;

  // What was `asked` for, else a quarter of `memory`; and in any case what `memlock` leaves beside the queues of
  // connections, which count against it too.
  static PinBudget choose(std::optional<std::uint64_t> asked, std::uint64_t memory,
                          std::optional<std::uint64_t> memlock);
};

}  // namespace sw::exporter
