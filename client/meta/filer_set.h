// Which filer is in use. Private to this directory.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <stop_token>
#include <vector>

#include "client/env/env.h"
#include "client/meta/capabilities.h"
#include "client/meta/path.h"
#include "common/base/clock.h"
#include "common/base/mutex.h"
#include "common/base/periodic.h"
#include "common/seaweed/server_address.h"
#include "proto/filer.grpc.pb.h"

namespace sw {

// One channel to one filer.
struct FilerConnection {
  FilerConnection(FilerAddress to, const GrpcKeyring& keyring);

  // Asks for `configuration`, which no other thread may be reading.
  grpc::Status handshake(Duration limit);

  // Whether the filer answers. The channel outlasts a restart, perhaps as another version, so this renews
  // `capabilities` and `signature`.
  grpc::Status probe(Duration limit);

  const FilerAddress address;
  const std::unique_ptr<filer_pb::SeaweedFiler::Stub> stub;
  filer_pb::GetFilerConfigurationResponse configuration;
  std::atomic<FilerCapabilities> capabilities;
  std::atomic<std::int32_t> signature = 0;
  std::stop_source abandoned;  // ends the calls that still wait here

 private:
  grpc::Status ask_for_configuration(Duration limit, filer_pb::GetFilerConfigurationResponse& reply);
};

// Stays with one connection for as long as that answers. When calls go unanswered and so does a probe, it takes a new
// connection to whichever filer answers. Safe from any thread.
class FilerSet {
 public:
  // `first` has done its handshake.
  FilerSet(std::vector<FilerAddress> all, std::shared_ptr<FilerConnection> first, Env& env);

  std::shared_ptr<FilerConnection> current() const;

  // Each call reports its start and its end, so that only silence brings a probe.
  void call_started() { ++waiting_; }
  void call_ended(bool answered);
  void note_answer() { answered_at_.store(env_.clock.now(), std::memory_order_relaxed); }
  void ask_for_probe() { failed_ = true; }
  void note_outage() { ++outages_; }
  std::uint64_t outages() const { return outages_; }
  bool answered_within(Duration time) const { return answered_at_.load() > env_.clock.now() - time; }

  // From when every filer has failed a probe, until one answers.
  bool all_down() const { return all_failed_at_.load() > answered_at_.load(); }

  // A filer that was only frozen carries out what it was sent when it wakes. An update is conditional, but a remove or
  // a rename would hit whatever has the name by then, and a create would bring back a name that has gone. So the
  // opposite change of that name waits until that filer is known to be done or gone.
  enum class NameChange { kTake, kVacate };
  void fence(const FilerPath& path, NameChange unanswered, const FilerAddress& silent);

  // kUnavailable while that holds for `path`, or a directory above it.
  Status check_fence(const FilerPath& path, NameChange wanted) const;

 private:
  struct Fence {
    FilerPath path;
    NameChange unanswered;
    FilerAddress filer;
    Instant until;
    bool settling = false;  // the filer has answered since
  };

  void check_current();
  void review_fences();
  void review_fences_of(const FilerAddress& filer);
  void move_to(const std::shared_ptr<FilerConnection>& next);

  const std::vector<FilerAddress> all_;
  Env& env_;
  std::atomic<int> waiting_ = 0;
  std::atomic<bool> failed_ = false;
  std::atomic<std::uint64_t> outages_ = 0;
  std::atomic<Instant> answered_at_;
  std::atomic<Instant> all_failed_at_ = Instant::min();

  mutable Mutex mutex_;
  std::shared_ptr<FilerConnection> current_ SW_GUARDED_BY(mutex_);
  std::vector<Fence> fences_ SW_GUARDED_BY(mutex_);

  Periodic prober_;
  std::optional<Periodic> fence_keeper_ SW_GUARDED_BY(mutex_);
};

}  // namespace sw
