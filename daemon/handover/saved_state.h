// What a daemon leaves to the next: the records of state.proto, each kept in a Slot for as long as it holds.
#pragma once

#include <map>

#include "daemon/handover/state.pb.h"
#include "daemon/handover/state_store.h"

namespace sw::handover {

// Records are written one at a time, so one may refer to another that is missing.
struct SavedState {
  template <typename Value>
  using Table = std::map<std::uint64_t, Value>;

  std::uint64_t generation = 0;
  Table<SavedSetup> setup;
  Table<SavedFuseMount> fuse_mount;
  Table<SavedRequest> requests;
  Table<SavedNames> names;
  Table<SavedNode> nodes;
  Table<SavedFile> files;
  Table<SavedListing> listings;
  Table<SavedHidden> hidden;
  Table<SavedLocks> locks;
  Table<SavedLease> leases;
  Table<SavedModuleInode> module_inodes;
  Table<SavedRename> renames;
  Table<SavedRepeat> repeats;

  auto tables() {
    return std::tie(setup, fuse_mount, requests, names, nodes, files, listings, hidden, locks, leases, module_inodes,
                    renames, repeats);
  }
};

// For the type of each table.
template <typename Value>
void save(Slot& slot, std::uint64_t key, const Value& value);

// For any bytes; it takes memory and time in proportion to them.
Result<SavedState> read_state(Bytes bytes);

// What a part of the daemon starts from, and where it keeps what the next will need. `saved` lasts only for the start.
struct RestoredState {
  StateStore* store = nullptr;  // null to keep nothing
  const SavedState& saved;

  // No earlier daemon of the mount has used a number above this.
  std::uint64_t numbers_from() const { return store == nullptr ? 0 : store->generation() << 40; }
};

}  // namespace sw::handover
