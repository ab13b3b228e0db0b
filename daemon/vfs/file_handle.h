// One open file. Private to Files.
#pragma once

#include <array>
#include <atomic>

#include "common/base/mutex.h"
#include "daemon/vfs/files.h"

namespace sw {

inline constexpr std::array kActions = {telemetry::Action::kRead, telemetry::Action::kWrite};

struct Files::Handle {
  Handle(std::shared_ptr<Node> file, bool may_write, std::optional<std::uint32_t> opener)
      : node(std::move(file)), writable(may_write), user(opener), losses_before(node->lost_writes().count()) {}

  Transfer* started(telemetry::Action action) const { return shown.at(raw(action)).load(std::memory_order_acquire); }

  Transfer& start(std::shared_ptr<Transfer> transfer) {
    const MutexLock lock(starting);
    const auto index = raw(transfer->action());
    if (!transfers.at(index)) transfers.at(index) = std::move(transfer);
    shown.at(index) = transfers.at(index).get();
    return *transfers.at(index);
  }

  std::shared_ptr<Transfer> shared(telemetry::Action action) {
    const MutexLock lock(starting);
    return transfers.at(raw(action));
  }

  // The module, which names no user, passes no signal on: only the deadline of a request interrupts it.
  Error as_recorded(const Error& failure) const {
    if (user || failure.code != Errc::kInterrupted) return failure;
    return {Errc::kTimedOut, "the cluster has not answered in time"};
  }

  const std::shared_ptr<Node> node;
  const bool writable;
  const std::optional<std::uint32_t> user;
  std::uint64_t losses_before;
  bool made_the_file = false;
  std::atomic<bool> warned_of_freed_data = false;
  std::atomic<bool> invalidates_pages = false;  // the kernel does so after the reply to the open, and may not have yet
  std::atomic<bool> has_appended = false;
  HandleId id{};
  Instant opened_at;
  Node::Epoch opened_in{};
  handover::Slot slot;

  // One for each action, from its first byte on. Once it is shown, it needs no lock.
  Mutex starting;
  std::array<std::shared_ptr<Transfer>, kActions.size()> transfers SW_GUARDED_BY(starting);
  std::array<std::atomic<Transfer*>, kActions.size()> shown{};
};

}  // namespace sw
