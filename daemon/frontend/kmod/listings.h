#pragma once

#include <list>

#include "common/base/mutex.h"
#include "daemon/frontend/kmod/paths.h"
#include "daemon/vfs/vfs.h"

namespace sw::kmod {

// Lists directories for the module, which asks by index and does not say who is asking. Indexes shift as names go, so
// each batch is remembered, and a listing resumes after the name that had the index before. Safe from any thread.
class Listings {
 public:
  Listings(Vfs& vfs, Paths& paths) : vfs_(vfs), paths_(paths) {}

  Status list(const InodePtr& directory, std::uint64_t index, Reply& reply);

 private:
  struct Batch {
    NodeId directory{};
    std::uint64_t first_index = 0;
    std::string after;
    std::vector<std::string> names;
  };

  struct CachedPage {
    NodeId directory{};
    std::string after;
    std::shared_ptr<const ListingPage> page;
  };

  std::optional<std::string> name_before(NodeId directory, std::uint64_t index);
  Result<std::shared_ptr<const ListingPage>> page_after(const Inode& directory, const std::string& name, bool anew);
  void remember(Batch batch);

  Vfs& vfs_;
  Paths& paths_;

  // All are the newest first.
  Mutex mutex_;
  std::list<Batch> waiting_ SW_GUARDED_BY(mutex_);  // for their lister to come back
  std::list<Batch> resumed_ SW_GUARDED_BY(mutex_);
  std::list<CachedPage> pages_ SW_GUARDED_BY(mutex_);
};

}  // namespace sw::kmod
