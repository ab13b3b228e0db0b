#pragma once

#include <cstdint>
#include <optional>

namespace sw {

// The machine's memory, or the tightest limit of this process's cgroups if that is less.
std::uint64_t usable_memory();

// How much this process may pin; nothing if unlimited or if it has CAP_IPC_LOCK. First raises the soft limit to the
// hard one.
std::optional<std::uint64_t> memlock_limit();

}  // namespace sw
