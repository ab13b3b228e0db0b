// The RDMA transfers that are under way in this process. docs/operations.md says what each state means.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "common/base/clock.h"
#include "common/seaweed/file_id.h"
#include "common/telemetry/registry.h"

namespace sw::telemetry {

enum class SessionState { kUnknown, kPublishing, kPrepared, kTransferring, kCompleting, kReaping };

std::string_view name_of(SessionState state);

// One session at one moment.
struct SessionView {
  std::uint64_t id = 0;
  std::string peer;
  VolumeId volume{};
  NeedleId needle{};
  SessionState state{};
  Instant began;
  std::uint64_t bytes = 0;
};

// Lists the calling thread's transfer until the scope ends. Scopes don't nest.
class Session {
 public:
  Session(std::string_view peer, const FileId& id, std::uint64_t bytes, Instant began);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  // These two are about the calling thread's session, and do nothing if it has none.
  static void advance(SessionState state);

  // The session stays listed, as reaping, for as long as the result lives.
  static std::shared_ptr<const void> leave_to_reaper();

  static std::vector<SessionView> all();

 private:
  struct Listed {
    SessionView fixed;
    std::atomic<SessionState> state{};
  };
  static Registry<Listed>& registry();

  Registry<Listed>::Entry entry_;
};

}  // namespace sw::telemetry
