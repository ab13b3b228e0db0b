#pragma once

#include <cstdint>
#include <optional>

namespace sw {

// The machine's memory, or the tightest limit of this process's cgroups if that is less.
std::uint64_t usable_memory();

// How much this process may pin; nothing if unlimited or if it has CAP_IPC_LOCK. First raises the soft limit to the
// hard one.
std::optional<std::uint64_t> memlock_limit();

// What such a limit leaves for buffers, since the queues of connections count against it too.
std::uint64_t pinnable_within(std::uint64_t memlock);

// What this process has pinned just now, in the kernel's word.
std::uint64_t pinned_memory();

}  // namespace sw
