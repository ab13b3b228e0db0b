#pragma once

#include <map>
#include <optional>
#include <string>
#include <unordered_map>

#include "common/base/lru_list.h"
#include "common/base/mutex.h"
#include "daemon/vfs/directories.h"

namespace sw {

// Read-ahead for names. A program that looks up one file after another in a directory, as git and data loaders do, is
// answered from a listing, which costs the filer a tenth as much for each. Safe from any thread.
//
// A listed entry answers one lookup at most, only for a name that the kernel does not have, and only while the event
// stream vouches for it. That a name is missing is always the filer's own word.
//
// The kernel does not say what a lookup is for, and fails O_EXCL, mkdir and their kin by itself if the name is found.
// A listing can lag behind another host's removal, so a mount that promises those calls an exact answer uses none.
class NameAhead {
 public:
  NameAhead(Tree& tree, Directories& directories, const VfsOptions& options, const Clock& clock);

  // As Tree::lookup.
  Result<Attributes> lookup(NodeId parent, std::string_view name);

 private:
  static constexpr std::uint32_t kFirstMissThreshold = 4;
  static constexpr std::uint32_t kFirstPage = 128;

  struct Listed {
    Entry entry;
    Instant asked_at;
  };

  struct Directory {
    Directory(NodeId node, std::shared_ptr<MemoryMeter> meter) : id(node), charge(std::move(meter)) {}

    const NodeId id;
    std::map<std::string, Listed, std::less<>> entries;
    MemoryMeter::Charge charge;
    std::uint64_t bytes = 0;

    // Since the last page.
    std::uint32_t misses = 0;
    std::uint32_t hits = 0;

    std::uint32_t miss_threshold = kFirstMissThreshold;  // misses that call for a page
    std::uint32_t page = 0;                              // the last one's length
    bool fits_one_page = true;
  };

  std::optional<Listed> take(NodeId parent, std::string_view name);
  bool still_holds(NodeId parent, const Listed& listed);
  std::optional<ListQuery> note_miss(NodeId parent, std::string_view name);
  void list(NodeId parent, const ListQuery& query);
  bool is_settled(const Metadata& metadata) const;

  Directory& directory(NodeId id) SW_REQUIRES(mutex_);
  void resize(Directory& directory, std::uint64_t bytes) SW_REQUIRES(mutex_);
  void shed() SW_REQUIRES(mutex_);

  Tree& tree_;
  Directories& directories_;
  const Clock& clock_;
  const bool enabled_;

  Mutex mutex_;
  LruList<Directory> by_use_ SW_GUARDED_BY(mutex_);
  std::unordered_map<NodeId, LruList<Directory>::Position> positions_ SW_GUARDED_BY(mutex_);
  std::uint64_t bytes_ SW_GUARDED_BY(mutex_) = 0;
};

}  // namespace sw
