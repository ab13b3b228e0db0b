#pragma once

#include <deque>

#include <functional>
#include <string>

#include "common/base/thread_pool.h"
#include "daemon/vfs/handle_table.h"
#include "daemon/vfs/hidden_files.h"
#include "daemon/vfs/tree.h"

namespace sw {

// Lists directories of any size, with one page in memory per open directory and the next on its way. Safe from any
// thread.
class Directories {
 public:
  Directories(Tree& tree, HiddenFiles& hidden, Filer& filer, const Clock& clock,
              const handover::RestoredState& restored_state);
  ~Directories();

  Result<HandleId> open(NodeId id);

  // The items from `position` on, "." and ".." first; none at the end. Position 0 starts afresh. Names that are
  // removed or added meanwhile never make others repeat or go missing. A new handle can go on where one that was lately
  // closed had got to, as an NFS server's do, without listing what came before.
  Result<std::vector<DirectoryItem>> read(HandleId handle, std::uint64_t position, bool with_nodes,
                                          const ReserveItem& reserve);

  void close(HandleId handle);

  bool is_open(NodeId directory) const;

  // For a frontend that has no handles. A missing directory looks empty.
  Result<ListingPage> fetch(NodeId directory, ListQuery query);

 private:
  struct Listing;
  struct NextPage;

  static void save(HandleId handle, Listing& listing, std::uint64_t first_index, std::uint64_t end_index);
  std::optional<std::string> name_before(NodeId directory, std::uint64_t index);
  Status load_page_at(Listing& listing, std::uint64_t index);
  Result<ListingPage> page_after(Listing& listing, const std::string& name);
  void fetch_next(Listing& listing);
  Attributes describe(const Listing& listing, const Entry& entry, bool with_node);

  Tree& tree_;
  HiddenFiles& hidden_;
  Filer& filer_;
  const Clock& clock_;
  handover::StateStore* const store_;
  HandleTable<Listing> listings_;

  Mutex mutex_;
  std::deque<handover::SavedListing> closed_ SW_GUARDED_BY(mutex_);  // their last replies, the newest first

  ThreadPool fetchers_{"list-ahead", 4};  // last, so that it stops first
};

}  // namespace sw
