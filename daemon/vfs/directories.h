#pragma once

#include <functional>
#include <string>

#include "common/base/thread_pool.h"
#include "daemon/vfs/handle_table.h"
#include "daemon/vfs/hidden_files.h"
#include "daemon/vfs/tree.h"

namespace sw {

struct DirectoryItem {
  std::string name;
  std::uint64_t next_position = 0;  // where a listing resumes after this item

  // If the node is not 0, it has gained a reference as by a lookup. Otherwise only the inode and the kind are set.
  Attributes attributes;
};

// Lists folders of any size, with one page in memory per open folder and the next on its way. Safe from any thread.
class Directories {
 public:
  // Whether the reply has room for an item of this name; saying yes uses that room up.
  using Reserve = std::function<bool(std::string_view name)>;

  // Without the names that a mount can't show, so it can be empty and have more after it.
  struct Page : DirectoryPage {
    std::string last_name;  // where the next one starts
    Instant asked_at;
    std::unique_ptr<MemoryMeter::Charge> charge;
  };

  Directories(Tree& tree, HiddenFiles& hidden, Filer& filer, const Clock& clock, const handover::Heritage& heritage);
  ~Directories();

  Result<HandleId> open(NodeId id);

  // The items from `position` on, "." and ".." first; none at the end. Position 0 starts afresh. Names that are
  // removed or added meanwhile never make others repeat or go missing.
  Result<std::vector<DirectoryItem>> read(HandleId handle, std::uint64_t position, bool with_nodes,
                                          const Reserve& reserve);

  void close(HandleId handle);

  bool is_open(NodeId folder) const;

  // For a frontend that has no handles. A missing folder looks empty.
  Result<Page> fetch(NodeId folder, ListQuery query);

 private:
  struct Listing;
  struct NextPage;

  static void save(HandleId handle, Listing& listing, std::uint64_t first_index, std::uint64_t end_index);
  Status load_page_at(Listing& listing, std::uint64_t index);
  Result<Page> page_after(Listing& listing, const std::string& name);
  void fetch_next(Listing& listing);
  Attributes describe(const Listing& listing, const Entry& entry, bool with_node);

  Tree& tree_;
  HiddenFiles& hidden_;
  Filer& filer_;
  const Clock& clock_;
  handover::StateStore* const store_;
  HandleTable<Listing> listings_;
  ThreadPool fetchers_{"list-ahead", 4};  // last, so that it stops first
};

}  // namespace sw
