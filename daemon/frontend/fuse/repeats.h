#pragma once

#include <linux/fuse.h>

#include <string>
#include <string_view>
#include <unordered_map>

#include "common/base/mutex.h"
#include "daemon/handover/saved_state.h"
#include "daemon/vfs/types.h"

namespace sw::fuse {

// Tells a system call's first attempt from the kernel's repeat of it after ESTALE. There is no second repeat, so ESTALE
// would then reach the program.
//
// No request says which it is, so each ESTALE leaves a note for its thread. A repeat can end without a request that
// takes the note, as stat does. So a note counts only for the nodes that its thread has come by since, and vouches only
// for the time at which it was made. Safe from any thread.
class Repeats {
 public:
  using Ends = decltype(Walk::ends);

  struct Attempt {
    bool repeatable = false;
    Walk walk;
  };

  // A lookup that only checks a cached name. If that fails, the kernel looks the name up anew and walks on, and the
  // system call never hears of it.
  enum class Revalidation { kNo, kPossible };

  // The request is about to get ESTALE.
  void refuse(const fuse_in_header& request, Instant now, Revalidation revalidation = Revalidation::kNo);

  // For the request that a walk leads up to.
  Attempt take(const fuse_in_header& request, Ends ends, Instant now);

  // For a request that no call by path makes, and so shows that the thread's last such call has ended.
  void end_call(const fuse_in_header& request);

  // For a step of a walk. `found` is NodeId{} for a missing name.
  Walk begin_lookup(const fuse_in_header& request, std::string_view name, Instant now);
  void end_lookup(const fuse_in_header& request, NodeId found, Instant now);

  // For a handover, which can come between a refusal and its repeat.
  using Saved = handover::SavedState::Table<handover::SavedRepeat>;
  Saved save();
  void restore(const Saved& saved);

 private:
  struct Note {
    enum class Stage {
      kPerhapsUnheard,  // it was a possible revalidation that we refused
      kRepeating,
      kSetattrMayFollow,  // the repeat has had its request, but O_TRUNC and chown take two
      kRepeated,          // it has had its last
    };

    bool is_spent() const { return stage == Stage::kSetattrMayFollow || stage == Stage::kRepeated; }
    bool has_just_missed() const { return missed_a_name && found == NodeId{}; }

    Stage stage{};
    std::uint32_t opcode = 0;
    NodeId refused{};
    Instant refused_at;

    // The thread's latest lookup.
    NodeId directory{};
    std::string name;
    NodeId found{};
    Instant found_at;

    // What was refused passed for a repeat. If it was one, the thread's next request is of another call, which may use
    // any cached name. So the note then counts only for the same request, after lookups all the way from the root.
    bool in_doubt = false;
    bool walked_from_root = false;

    // The repeat may have ended there, so that what follows is another call.
    bool missed_a_name = false;
  };

  Mutex mutex_;
  std::unordered_map<Caller, Note> notes_ SW_GUARDED_BY(mutex_);
};

}  // namespace sw::fuse
