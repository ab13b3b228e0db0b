#pragma once

#include <atomic>
#include <condition_variable>
#include <limits>
#include <memory>
#include <optional>
#include <set>
#include <unordered_set>
#include <vector>

#include "client/chunks/rdma/capability_cache.h"
#include "client/chunks/rdma/connection_set.h"
#include "client/chunks/rdma/control_client.h"
#include "client/chunks/rdma/link.h"
#include "client/env/env.h"
#include "common/base/mutex.h"

namespace sw {

// The connections to an exporter, with the capabilities that were granted to them. They end together: the exporter
// drops a client id's leases when its last connection closes. Safe from any thread; only a read that needs a control
// call takes the link's own lock.
//
// It keeps to the share of the pin budget that the exporter advises. At that limit, calls wait in turn for READs to
// end, so that each one hands back room for several more.
class ExporterLink final : public Link {
 public:
  // How far beyond the read that causes a control call a stream is prepared.
  static constexpr std::size_t kMaxUpcoming = 127;
  static constexpr std::uint64_t kMaxUpcomingBytes = 64 * kMiB;

  // `timeout` bounds each control call, each wait for one, and each READ. The references must outlive the link.
  ExporterLink(const ConnectionSet::Terms& terms, rdma::Connector& connector, ControlClient& control, Env& env,
               Duration timeout);

  // As ConnectionSet::open.
  std::optional<FallbackReason> open(const std::vector<HostPort>& endpoints) { return connections_.open(endpoints); }

  // Whether it is fit for an exporter that listens at these addresses.
  bool fits(const std::vector<HostPort>& endpoints);

  std::optional<FallbackReason> read(const DirectRead& request, Buffer& destination) override;
  std::optional<FallbackReason> fault() override { return connections_.fault(); }
  bool starts_on_trial() const override { return false; }
  std::string description() const override { return connections_.description(); }

  bool holds_leases() const override { return !cache_.empty(); }
  bool owes_leases() const override { return owes_leases_; }
  void release_leases(bool idle) override;

  bool can_add_queue_pairs() const override { return endpoints_changed_ || connections_.can_add_queue_pairs(); }
  void add_queue_pairs() override;

 private:
  using CapabilityPtr = std::shared_ptr<const Capability>;
  using Grant = std::variant<CapabilityPtr, FallbackReason>;

  std::optional<Grant> known_answer(const NeedleRange& wanted);
  Grant obtain(const DirectRead& request);
  std::optional<FallbackReason> transfer(const DirectRead& request, const Capability& capability, Buffer& destination);
  void finish(CapabilityPtr capability, ByteRange range);

  std::optional<Grant> await_turn(MutexLock& lock, const DirectRead& request, std::uint64_t ticket,
                                  std::vector<NeedleRange>& upcoming) SW_REQUIRES(mutex_);
  bool may_call(std::uint64_t ticket, std::uint64_t length) const SW_REQUIRES(mutex_);
  std::vector<PrepareRequest> plan_batch(const DirectRead& request, const std::vector<NeedleRange>& upcoming) const
      SW_REQUIRES(mutex_);
  Grant prepare(const std::vector<PrepareRequest>& batch) SW_REQUIRES(mutex_);
  std::optional<FallbackReason> admit(const PrepareRequest& request, const PrepareAnswer& answer, Instant asked)
      SW_REQUIRES(mutex_);

  const HostPort server_;
  const rdma::ClientId client_;
  ControlClient& control_;
  Env& env_;
  const Duration timeout_;

  ConnectionSet connections_;
  CapabilityCache cache_;

  // The exporter's latest advice.
  std::atomic<std::uint64_t> share_ = std::numeric_limits<std::uint64_t>::max();
  std::atomic<bool> crowded_ = false;
  std::atomic<bool> endpoints_changed_ = false;

  std::atomic<bool> owes_leases_ = false;
  std::atomic<std::uint64_t> asking_bytes_ = 0;   // of the reads that caused the calls that are under way
  std::atomic<std::uint64_t> reading_bytes_ = 0;  // of the leases that READs under way will use up
  std::atomic<std::size_t> paced_ = 0;            // reads that may be waiting for those to fall

  Mutex mutex_;
  std::condition_variable changed_;
  // The tickets of reads that have neither an answer nor a call under way.
  std::set<std::uint64_t> queue_ SW_GUARDED_BY(mutex_);
  std::uint64_t next_ticket_ SW_GUARDED_BY(mutex_) = 0;
  std::unordered_set<FileId> asked_for_ SW_GUARDED_BY(mutex_);  // whole needles in control calls that are under way
  std::uint64_t failed_calls_ SW_GUARDED_BY(mutex_) = 0;
  FallbackReason last_failure_ SW_GUARDED_BY(mutex_);
};

}  // namespace sw
