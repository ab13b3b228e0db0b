// Scripted verbs and time, for the faults that real ones can't produce on demand.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <thread>
#include <vector>

#include "common/base/buffer_pool.h"
#include "common/rdma/queue_pair.h"
#include "tests/unit/timing.h"

namespace sw::fake {

inline const HostPort kServer{"volume", 8080};
inline const HostPort kFirstAddress{"192.0.2.1", 18516};
inline const HostPort kSecondAddress{"198.51.100.1", 18516};

// Only a failing test waits this long.
inline constexpr Duration kForever = std::chrono::seconds(60);
inline constexpr Duration kBrief = std::chrono::milliseconds(5);

// Every remote address holds a byte that depends on the address alone.
inline std::vector<std::byte> remote_bytes(std::uint64_t address, std::uint64_t length) {
  std::vector<std::byte> bytes(length);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>((address++ * 0x9e3779b97f4a7c15) >> 56);
  return bytes;
}

inline bool holds(const Buffer& buffer, std::uint64_t address) {
  return buffer.size() > 0 &&
         std::memcmp(buffer.data(), remote_bytes(address, buffer.size()).data(), buffer.size()) == 0;
}

// The far side of a fake queue pair, which the test keeps. Set the plain fields before use.
class Wire {
 public:
  std::size_t depth = 16;
  std::uint64_t max_read = kGiB;
  std::atomic<bool> automatic = true;  // else READs wait for complete()
  std::atomic<bool> flushes = true;    // else not even the error state ends them
  std::atomic<bool> refuses_posts = false;
  std::atomic<bool> is_shut = false;
  std::atomic<bool> destroyed = false;
  std::atomic<std::size_t> posts = 0;
  std::atomic<std::size_t> max_outstanding = 0;
  std::function<void()> on_destroy;

  // Ends the oldest READ.
  void complete(const Status& status = {}) {
    const std::lock_guard lock(mutex_);
    complete_locked(status);
  }

  void disconnect() {
    const std::lock_guard lock(mutex_);
    disconnected_ = true;
    changed_.notify_all();
  }

  bool wait_for_posts(std::size_t count) const {
    return eventually([&] { return posts >= count; });
  }

 private:
  friend class QueuePair;
  struct Read {
    std::uint64_t id;
    rdma::RemoteRange source;
    std::byte* destination;
  };

  void complete_locked(const Status& status) {
    const Read read = running_.at(0);
    running_.pop_front();
    if (status) std::ranges::copy(remote_bytes(read.source.address, read.source.length), read.destination);
    done_.push_back({read.id, status});
    changed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Read> running_;
  std::vector<rdma::Completion> done_;
  bool disconnected_ = false;
};

class QueuePair final : public rdma::QueuePair {
 public:
  explicit QueuePair(Wire& wire) : wire_(wire) {}
  ~QueuePair() override {
    if (wire_.on_destroy) wire_.on_destroy();
    wire_.destroyed = true;
  }

  std::size_t depth() const override { return wire_.depth; }
  std::uint64_t max_read() const override { return wire_.max_read; }
  std::string description() const override { return "fake"; }

  Status post_read(std::uint64_t id, const rdma::RemoteRange& source, std::byte* destination) override {
    if (wire_.refuses_posts) return Error{Errc::kIo, "can't post a READ"};
    const std::lock_guard lock(wire_.mutex_);
    wire_.running_.push_back({id, source, destination});
    wire_.max_outstanding = std::max<std::size_t>(wire_.max_outstanding, wire_.running_.size() + wire_.done_.size());
    if (wire_.automatic) wire_.complete_locked({});
    ++wire_.posts;
    return {};
  }

  std::span<const rdma::Completion> poll(Duration timeout) override {
    std::unique_lock lock(wire_.mutex_);
    wire_.changed_.wait_for(lock, timeout,
                            [&] { return !wire_.done_.empty() || (wire_.disconnected_ && !wire_.is_shut); });
    polled_ = std::exchange(wire_.done_, {});
    return polled_;
  }

  bool disconnected() override {
    const std::lock_guard lock(wire_.mutex_);
    return wire_.disconnected_;
  }

  void shut() override {
    const std::lock_guard lock(wire_.mutex_);
    wire_.is_shut = true;
    while (wire_.flushes && !wire_.running_.empty()) wire_.complete_locked(Error{Errc::kInterrupted, "flushed"});
  }

 private:
  Wire& wire_;
  std::vector<rdma::Completion> polled_;
};

// Gives out its wires in order.
class Connector final : public rdma::Connector {
 public:
  std::array<Wire, 8> wires;
  std::array<rdma::Route, 8> routes;  // of each wire that has been given out
  std::vector<std::string> sources{""};
  std::atomic<std::size_t> attempts = 0;
  std::atomic<std::size_t> connections = 0;
  std::atomic<std::size_t> device_checks = 0;
  std::atomic<bool> unplugged = false;
  std::set<rdma::ClientId> clients;

  bool shed_unplugged() override {
    ++device_checks;
    return unplugged;
  }

  // Decides whether new connections to this peer fail.
  void block(const HostPort& peer, bool blocked = true) {
    const std::lock_guard lock(mutex_);
    blocked_[peer] = blocked;
  }

  std::vector<rdma::Route> routes_to(const HostPort& peer) override {
    std::vector<rdma::Route> found(sources.size());
    std::ranges::transform(sources, found.begin(),
                           [&](const std::string& source) { return rdma::Route{peer, source}; });
    return found;
  }

  Result<std::unique_ptr<rdma::QueuePair>> connect(const rdma::Route& route, rdma::ClientId client,
                                                   Duration /*timeout*/) override {
    const std::lock_guard lock(mutex_);
    ++attempts;
    if (blocked_[route.peer]) return Error{Errc::kUnavailable, "no RDMA route"};
    clients.insert(client);
    routes.at(connections) = route;
    return std::make_unique<QueuePair>(wires.at(connections++));
  }

 private:
  std::mutex mutex_;
  std::map<HostPort, bool> blocked_;
};

class Clock final : public sw::Clock {
 public:
  Instant now() const override { return now_; }
  WallTime wall_time() const override { return {}; }
  void advance(Duration step) { now_ = now_.load() + step; }

 private:
  std::atomic<Instant> now_{Instant() + std::chrono::hours(1)};
};

}  // namespace sw::fake
