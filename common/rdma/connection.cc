#include "common/rdma/connection.h"
#include "common/telemetry/session.h"

#include <algorithm>
#include <utility>

namespace sw::rdma {

using std::chrono::steady_clock;

Connection::Connection(std::unique_ptr<QueuePair> queue_pair) : queue_pair_(std::move(queue_pair)) {}

Status Connection::read(const RemoteRange& source, Buffer& destination, Duration timeout) {
  if (source.length > destination.size()) return Error{Errc::kInvalid, "buffer too small"};
  const Instant start = steady_clock::now();
  ++load_;
  telemetry::Session::advance(telemetry::SessionState::kPrepared);
  MutexLock lock(mutex_);
  const auto entry = begin_transfer();
  Transfer& transfer = entry->second;

  const auto deadline = [&]() SW_REQUIRES(mutex_) {
    return std::min(std::max(start, last_progress_) + timeout, start + kMaxTimeoutsInQueue * timeout);
  };
  std::uint64_t offset = 0;
  for (bool late = false;;) {
    if (!late) offset += post_slices(entry, source.part(offset, source.length - offset), destination.data() + offset);
    if (offset > 0) telemetry::Session::advance(telemetry::SessionState::kTransferring);
    transfer.needs_room = offset < source.length && !fault_;
    if (late || (transfer.posted == 0 && !transfer.needs_room)) break;
    // One more look after the deadline, so that a thread that was kept from running does not blame the link.
    const Instant now = steady_clock::now();
    poll_or_wait(lock, transfer, deadline());
    late = now >= deadline();
  }
  transfer.needs_room = false;

  if (transfer.posted > 0 && !fault_) {
    transfer.own_fault = Error{Errc::kTimedOut, "READ timed out"};
    break_with(*transfer.own_fault);
  }
  Status outcome;
  if (transfer.own_fault) {
    outcome = *transfer.own_fault;
  } else if (transfer.flushed || transfer.posted > 0 || offset < source.length) {
    outcome = fault_ ? Error{Errc::kInterrupted, "flushed"} : Error{Errc::kBusy, "busy"};
  }
  if (transfer.posted > 0) {
    transfer.quarantined = std::exchange(destination, Buffer());
    transfer.session = telemetry::Session::leave_to_reaper();
  } else if (outcome) {
    spare_.push_back(transfers_.extract(entry));
  } else {
    transfers_.erase(entry);
  }
  hand_over_polling();
  --load_;
  return outcome;
}

std::optional<Error> Connection::fault() {
  const MutexLock lock(mutex_);
  notice_disconnect();
  return fault_;
}

Connection::Transfers::iterator Connection::begin_transfer() {
  if (spare_.empty()) return transfers_.try_emplace(next_id_++).first;
  Transfers::node_type node = std::move(spare_.back());
  spare_.pop_back();
  node.key() = next_id_++;
  return transfers_.insert(transfers_.end(), std::move(node));
}

// Posts as much as there is room for, and returns how many bytes that was.
std::uint64_t Connection::post_slices(Transfers::iterator transfer, const RemoteRange& source, std::byte* destination) {
  const std::uint64_t slice = std::min(kMaxSliceLength, queue_pair_->max_read());
  std::uint64_t offset = 0;
  while (offset < source.length && !fault_ && posted_ < queue_pair_->depth()) {
    const RemoteRange part = source.part(offset, std::min(slice, source.length - offset));
    if (const Status posted = queue_pair_->post_read(transfer->first, part, destination + offset); !posted) {
      // Some drivers refuse work once the queue pair is in the error state, which an earlier READ is about to explain.
      if (posted_ > 0) break;
      transfer->second.own_fault = posted.error();
      break_with(posted.error());
      break;
    }
    ++transfer->second.posted;
    ++posted_;
    offset += part.length;
  }
  return offset;
}

void Connection::poll_or_wait(MutexLock& lock, Transfer& transfer, Instant deadline) {
  if (polling_) {
    transfer.wake.wait_until(lock, deadline);
    return;
  }
  polling_ = true;
  mutex_.unlock();
  const auto completions = queue_pair_->poll(std::max(deadline - steady_clock::now(), Duration::zero()));
  mutex_.lock();
  polling_ = false;

  if (completions.empty()) return notice_disconnect();
  for (const Completion& completion : completions) record(completion);
  for (auto& [id, waiting] : transfers_) {
    if (waiting.needs_room || waiting.posted == 0) waiting.wake.notify_one();
  }
}

void Connection::record(const Completion& completion) {
  const auto found = transfers_.find(completion.id);
  if (found == transfers_.end()) return;
  Transfer& transfer = found->second;
  --transfer.posted;
  --posted_;
  if (completion.status.failed_with(Errc::kInterrupted) || (!completion.status && fault_)) {
    transfer.flushed = true;
    break_with({Errc::kUnavailable, "connection lost"});
  } else if (!completion.status) {
    transfer.own_fault = completion.status.error();
    break_with(completion.status.error());
  } else {
    last_progress_ = steady_clock::now();
  }
  if (transfer.quarantined && transfer.posted == 0) transfers_.erase(found);
}

void Connection::notice_disconnect() {
  if (queue_pair_->disconnected()) break_with({Errc::kUnavailable, "connection lost"});
}

void Connection::break_with(const Error& cause) {
  if (fault_) return;
  fault_ = cause;
  queue_pair_->shut();
  for (auto& [id, transfer] : transfers_) transfer.wake.notify_one();
}

void Connection::hand_over_polling() {
  if (polling_) return;
  const auto next = std::ranges::find_if(transfers_, [](const auto& entry) { return !entry.second.quarantined; });
  if (next != transfers_.end()) next->second.wake.notify_one();
}

}  // namespace sw::rdma
