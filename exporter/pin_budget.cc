#include "exporter/pin_budget.h"

#include <algorithm>

#include "common/base/memory_limits.h"

namespace sw::exporter {

PinBudget PinBudget::choose(std::optional<std::uint64_t> asked, std::uint64_t memory,
                            std::optional<std::uint64_t> memlock) {
  const std::uint64_t wanted = asked.value_or(memory / 4);
  if (!memlock) return {wanted, false};
  const std::uint64_t room = pinnable_within(*memlock);
  return {std::min(wanted, room), room < wanted};
}

}  // namespace sw::exporter
