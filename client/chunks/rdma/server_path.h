#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <optional>

#include "client/chunks/direct_reader.h"
#include "client/chunks/rdma/control_client.h"
#include "client/chunks/rdma/link.h"
#include "client/chunks/rdma/vendor_finder.h"
#include "client/env/env.h"
#include "common/base/mutex.h"
#include "common/base/read_mostly.h"
#include "common/base/thread_pool.h"
#include "common/rdma/queue_pair.h"

namespace sw {

// What all paths share. The objects must outlive every path, and every task that a path has submitted.
struct PathContext {
  rdma::Connector& connector;
  ThreadPool& background;
  Env& env;
  Duration connect_timeout;
  Duration read_timeout;
  VendorFinder::Bind bind_vendor;
  std::size_t queue_pairs = 1;

  // Called when a path that needed no maintenance needs it again.
  std::function<void()> wake = [] {};
};

// The RDMA path to one volume server, with its breaker: through its exporter, or where none answers, to the server
// itself. The first reads wait for the set-up, for a bounded time. After a failure, reads are refused at once until a
// probe in the background has brought the path back. Each change is logged once, and the first of an outage that ends a
// use is a warning. Own it through a shared_ptr. Safe from
// any thread; reads take its lock only around a change.
class ServerPath : public std::enable_shared_from_this<ServerPath> {
 public:
  // The pause before the next probe doubles from the first value. Probes that fail cost readers nothing; a path that
  // comes up and then fails their reads does, so it rests longer.
  static constexpr Duration kFirstPause = std::chrono::milliseconds(250);
  static constexpr Duration kMaxProbePause = std::chrono::seconds(2);
  static constexpr Duration kMaxFaultPause = std::chrono::seconds(30);

  // How long a timeout is held against a path, whatever succeeds meanwhile.
  static constexpr Duration kProbation = std::chrono::seconds(60);

  // After this long without a read, leases are handed back by a call of their own; and after this long, probes stop.
  static constexpr Duration kIdleAfter = std::chrono::seconds(1);
  static constexpr Duration kProbeFor = std::chrono::seconds(60);

  ServerPath(HostPort server, std::unique_ptr<ControlClient> control, const PathContext& context);

  // As in DirectReader.
  Status read(const DirectRead& request, Buffer& destination);
  Status connect();

  // Notices a dead connection, and starts the probes, releases and connections that are due. Does not wait. One thread
  // calls it a few times a second for as long as it returns true, and again after the context's `wake`.
  bool maintain();

  // Notices a dead connection, even on a path that needs no maintenance. False if it has just found one.
  bool check_link();

  // False in an outage, when they can only run out.
  bool holds_leases() const;

  // As of the last maintenance.
  Instant last_used() const;

 private:
  // Since the last maintenance.
  enum class Activity { kRead, kQuiet, kDormant };

  // What a read needs to know of the state below. With neither a link nor a refusal, it has to wait for the set-up.
  struct View {
    std::shared_ptr<Link> link;
    std::optional<Error> refusal;
    std::optional<std::uint16_t> grpc_port;
    std::optional<Instant> review_from;  // when a success would change the state
  };

  std::optional<FallbackReason> read_by(Link& link, const DirectRead& request, Buffer& destination) const;
  bool mark_active();
  void note_request(const DirectRead& request);
  void await_set_up();
  void note_success(const std::shared_ptr<Link>& link);
  void trip(const std::shared_ptr<Link>& link, const FallbackReason& fallback);
  void probe();
  LinkOrFallback set_up(const std::shared_ptr<Link>& existing);
  std::optional<LinkOrFallback> ask_volume_server();

  void start_probe() SW_REQUIRES(mutex_);
  void start_release(bool idle) SW_REQUIRES(mutex_);
  void start_adding_queue_pairs() SW_REQUIRES(mutex_);
  void report_outage(const FallbackReason& fallback) SW_REQUIRES(mutex_);
  void report_use() SW_REQUIRES(mutex_);
  void publish() SW_REQUIRES(mutex_);

  const HostPort server_;
  const std::string name_ = server_.str();
  const std::unique_ptr<ControlClient> control_;
  const PathContext context_;
  VendorFinder vendor_;  // for the probe

  ReadMostly<View> view_;
  std::atomic<Activity> activity_ = Activity::kDormant;
  std::atomic<bool> wants_sample_ = true;

  mutable Mutex mutex_;
  std::condition_variable probed_;
  std::shared_ptr<Link> link_ SW_GUARDED_BY(mutex_);            // kept through an outage of the control plane alone
  std::optional<FallbackReason> outage_ SW_GUARDED_BY(mutex_);  // with no link either, the next read is a first one
  std::optional<std::string> logged_outage_ SW_GUARDED_BY(mutex_);
  bool logged_use_ SW_GUARDED_BY(mutex_) = false;
  bool warned_ SW_GUARDED_BY(mutex_) = false;  // and no read has succeeded since
  std::optional<std::uint16_t> grpc_port_ SW_GUARDED_BY(mutex_);
  std::optional<NeedleRange> sample_ SW_GUARDED_BY(mutex_);  // wanted by a read since the volume server was last asked
  bool probing_ SW_GUARDED_BY(mutex_) = false;
  bool releasing_ SW_GUARDED_BY(mutex_) = false;
  bool adding_queue_pairs_ SW_GUARDED_BY(mutex_) = false;
  Instant probe_started_ SW_GUARDED_BY(mutex_);  // in real time, as waits are
  Instant next_probe_ SW_GUARDED_BY(mutex_);
  Instant probation_ends_ SW_GUARDED_BY(mutex_);
  Instant last_used_ SW_GUARDED_BY(mutex_);
  unsigned failed_probes_ SW_GUARDED_BY(mutex_) = 0;
  unsigned faults_ SW_GUARDED_BY(mutex_) = 0;
};

}  // namespace sw
