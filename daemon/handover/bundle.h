#pragma once

#include <optional>

#include "daemon/handover/saved_state.h"
#include "daemon/host/descriptors.h"

namespace sw::handover {

// All that passes from one daemon of a mount to the next: descriptors, and the saved state. A keeper, which is systemd
// or the mount helper, has copies of them, so that they pass on after a crash too. For one thread.
//
// A daemon only reads its predecessor's state, and writes its own anew. So until take_charge(), it can fail and leave
// everything as it was.
class Bundle {
 public:
  enum class Role { kUsual, kTrial, kFallback };

  // Takes what the environment names. Call it before any thread has been started.
  Bundle();

  Role role() const { return role_; }
  static bool has_keeper();

  // Whether an earlier daemon's mount is waiting for this one to take charge.
  bool inherited() const { return !in_charge_ && host::hold_a_mount(descriptors_); }

  // Whether the kernel has ended the FUSE connection.
  bool unmounted() const;

  Status read();

  // Empty before read() and after take_charge().
  const SavedState& saved() const { return saved_; }

  // This daemon's. Call it only after read().
  StateStore& store();

  const host::NamedDescriptors& descriptors() const { return descriptors_; }

  // Keeps a copy, in place of any of that name.
  void keep(std::string_view name, int fd);

  // Empty if there is none. It is then no longer kept.
  UniqueFd take(std::string_view name);

  // Call it once all that was inherited is in store(), and before the first request is read.
  void take_charge();

  // Fails if no other daemon could go on from here.
  Status check();

  // No daemon will follow.
  void give_up();

 private:
  void drop_states_but(std::string_view kept);

  Role role_ = Role::kUsual;
  bool in_charge_ = false;
  host::NamedDescriptors descriptors_;
  SavedState saved_;
  std::optional<StateStore> store_;
};

// Another descriptor of the same open file.
UniqueFd duplicate(int fd);

// Of /dev/fuse.
bool connection_has_ended(int fd);

}  // namespace sw::handover
