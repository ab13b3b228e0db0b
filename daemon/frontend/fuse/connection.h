// The descriptors of /dev/fuse, and messages that are written to them without libfuse.
//
// The kernel fails a request when the descriptor that it was read from is closed, and ends the mount when all are. So
// requests are read from a clone, which dies with the daemon, while a keeper holds the first.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "common/base/bytes.h"
#include "common/base/unique_fd.h"

namespace sw::fuse {

// Empty if the kernel can't.
UniqueFd clone_connection(int connection);

// On the descriptor that the request was read from. False if the kernel refuses, as it does any second answer.
bool answer_with_error(int clone, std::uint64_t request, int error_number);

// Answers the requests that are waiting with EIO. Those that the kernel would not send again, such as a release, are
// added to `kept`, to be served later with the same `clone`.
void reject_requests(int clone, std::vector<std::string>& kept);

// Has the kernel forget those of the nodes that nothing uses. False if it does not know how, as before Linux 6.18.
bool prune(int connection, std::span<std::uint64_t> numbers);

// Offers the kernel's page cache a file's bytes, from the first on.
void store_pages(int connection, std::uint64_t node, std::span<const Bytes> pieces);

// A notification can wait in the kernel for a request to be answered, and no signal ends that. A thread that did so in
// a killed daemon would keep it from dying, and so the next from starting. This therefore calls `notify` in a process
// of its own, in which the number `clone` stands for `connection`, and waits for it. It shares our memory and can
// outlive us, so it must not allocate or take a lock.
void notify_apart(int connection, int clone, const std::function<void()>& notify);

}  // namespace sw::fuse
