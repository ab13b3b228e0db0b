#pragma once

#include <map>

#include "common/base/lru_list.h"
#include "common/base/mutex.h"
#include "daemon/frontend/kmod/pusher.h"

namespace sw::kmod {

// Turns the module's paths into nodes, as the module sees them: a name means what we last said that it means.
//
// An open file goes on using its path after it was removed, and sometimes after it was renamed. So a name also
// remembers what it led to before. The module never says that it has forgotten anything, so the names that were used
// least recently are pushed out of both. Safe from any thread.
class Paths {
 public:
  // A place in a directory.
  struct Slot {
    InodePtr directory;
    std::string name;

    sw::Name tree_name() const { return {directory->id(), name}; }
  };

  // What an open file that uses a path may be: never empty, and the newest first.
  using Suspects = std::vector<InodePtr>;

  Paths(Vfs& vfs, Inodes& inodes, Pusher& pusher);

  // These ask the filer for names that they don't know.
  Result<InodePtr> named(const Slot& slot);
  Result<Slot> slot(std::string_view path);
  Result<Suspects> suspects(std::string_view path);

  // Always asks the filer.
  Result<std::pair<InodePtr, Attributes>> lookup(const Slot& slot);

  // The directories on the way whose next name may be out of date: the last one, and any above a directory that has
  // gone.
  std::vector<InodePtr> directories_along(std::string_view path) const;

  // Whether any directory on the way has been pushed, which can cut an open file loose from its name.
  bool pushed_since(std::string_view path, Instant then) const;

  // Null if the name is not known to lead anywhere.
  InodePtr occupant(const Slot& slot) const;

  // The module is about to be told. This takes over the reference that came with `found`.
  Result<InodePtr> bind(const Slot& slot, const Attributes& found);
  void bind(const Slot& slot, const InodePtr& inode);
  void vacate(const Slot& slot);

 private:
  using Key = std::pair<NodeId, std::string>;

  struct Name {
    InodePtr directory;
    Suspects objects;
    bool vacant = false;
    LruList<const Key*>::Position age;
  };

  Result<InodePtr> walk(std::string_view path);
  Suspects history(const Slot& slot) const;
  void touch(const Name& name) const SW_REQUIRES(mutex_);
  void evict() SW_REQUIRES(mutex_);

  Vfs& vfs_;
  Inodes& inodes_;
  Pusher& pusher_;
  const std::size_t max_names_;

  mutable Mutex mutex_;
  std::map<Key, Name> names_ SW_GUARDED_BY(mutex_);
  mutable LruList<const Key*> by_age_ SW_GUARDED_BY(mutex_);
};

}  // namespace sw::kmod
