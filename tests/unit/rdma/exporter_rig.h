// A ServerPath to a scripted exporter.
#pragma once

#include <algorithm>
#include <future>
#include <string>

#include "client/chunks/rdma/server_path.h"
#include "common/seaweed/checksum.h"
#include "tests/unit/rdma/fakes.h"

namespace sw::fake {

inline constexpr std::uint64_t kNeedleLength = 2000;

inline NeedleRange whole(std::uint64_t number) {
  return {{VolumeId{1}, NeedleId{number}, Cookie{9}}, {0, kNeedleLength}};
}

inline std::uint64_t address_of(const FileId& id) {
  return raw(id.needle) * kMiB;
}

// Grants every needle whole. Set the plain fields only while no call is under way.
class FakeExporter final : public ControlClient {
 public:
  std::function<Status()> before_endpoint = [] { return Status(); };
  std::function<Status()> before_prepare = [] { return Status(); };
  std::function<void(const FileId&, PrepareAnswer&)> edit = [](const FileId&, PrepareAnswer&) {};
  std::optional<std::uint64_t> share;  // in needles; it binds only those that are read ahead
  bool crowded = false;
  std::atomic<int> probes = 0;
  std::atomic<int> prepares = 0;
  std::atomic<std::uint64_t> granted = 0;
  std::atomic<std::uint64_t> released = 0;

  void listen_at(std::vector<HostPort> addresses) {
    const std::lock_guard lock(mutex_);
    listening_ = std::move(addresses);
  }

  Result<std::vector<HostPort>> endpoints(Duration /*timeout*/) override {
    ++probes;
    SW_TRY(before_endpoint());
    const std::lock_guard lock(mutex_);
    return listening_;
  }

  Result<PreparedBatch> prepare(rdma::ClientId /*client*/, std::span<const PrepareRequest> requests,
                                std::span<const LeaseId> finished, Duration /*timeout*/) override {
    ++prepares;
    SW_TRY(before_prepare());
    const std::lock_guard lock(mutex_);
    released += finished.size();
    PreparedBatch batch{.crowded = crowded, .endpoints = listening_.size()};
    if (share) batch.share = *share * kNeedleLength;
    for (const PrepareRequest& request : requests) {
      const bool beyond_share = share && !batch.answers.empty() && granted - released >= *share;
      batch.answers.push_back(beyond_share ? PrepareAnswer(Refusal::kBusy) : grant(request));
      edit(request.wanted.id, batch.answers.back());
    }
    return batch;
  }

  Status release(rdma::ClientId /*client*/, std::span<const LeaseId> finished, Duration /*timeout*/) override {
    const std::lock_guard lock(mutex_);
    released += finished.size();
    return {};
  }

 private:
  Capability grant(const PrepareRequest& request) {
    const std::uint64_t address = address_of(request.wanted.id);
    return {.endpoint = std::ranges::count(listening_, request.endpoint) > 0 ? request.endpoint : listening_.front(),
            .remote = {address, 7, kNeedleLength},
            .needle_length = kNeedleLength,
            .crc = crc32c(remote_bytes(address, kNeedleLength)),
            .lease = LeaseId{++granted},
            .lease_time = std::chrono::seconds(10)};
  }

  std::mutex mutex_;
  std::vector<HostPort> listening_{kFirstAddress};
};

inline Result<std::unique_ptr<VendorClient>> stock_server(const HostPort& /*address*/, Duration /*timeout*/) {
  return nullptr;
}

struct Rig {
  explicit Rig(Duration connect_timeout = kForever, Duration read_timeout = kForever, std::size_t queue_pairs = 1) {
    auto control = std::make_unique<FakeExporter>();
    exporter = control.get();
    path = std::make_shared<ServerPath>(
        kServer, std::move(control),
        PathContext{connector, background, env, connect_timeout, read_timeout, stock_server, queue_pairs});
  }

  // "ok" if the right bytes came, else the reason.
  std::string read(const DirectRead& request) const {
    Buffer buffer = pool->try_take(request.wanted.range.length).value();
    if (const Status status = path->read(request, buffer); !status) return status.error().message;
    return holds(buffer, address_of(request.wanted.id) + request.wanted.range.offset) ? "ok" : "wrong bytes";
  }
  std::string read(std::uint64_t number) const {
    return read({.server = kServer, .wanted = whole(number), .verify = true});
  }
  std::string read_part(std::uint64_t number, ByteRange range) const {
    return read({.server = kServer, .wanted = {whole(number).id, range}});
  }

  std::string stream(std::uint64_t number, std::uint64_t last) const {
    return read({.server = kServer, .wanted = whole(number), .verify = true, .upcoming = [=] {
                   std::vector<NeedleRange> next;
                   for (auto later = number + 1; later <= std::min(last, number + 31); ++later) {
                     next.push_back(whole(later));
                   }
                   return next;
                 }});
  }

  std::future<std::string> start(std::uint64_t number) const {
    return std::async(std::launch::async, [this, number] { return read(number); });
  }

  bool recovers() const {
    return eventually([&] {
      path->maintain();
      return read(99) == "ok";
    });
  }

  std::unique_ptr<BufferPool> pool = *BufferPool::create(kMiB);
  Clock clock;
  Env env{clock};
  Connector connector;
  ThreadPool background{"test", 2};
  FakeExporter* exporter = nullptr;
  std::shared_ptr<ServerPath> path;
};

}  // namespace sw::fake
