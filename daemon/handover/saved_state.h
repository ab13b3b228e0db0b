// What a daemon leaves to the next. These are plain values, apart from the types that the daemon works with, so that
// the format changes only here. See kFormatVersion.
//
// A record is its type's place in SavedState::tables(), its key, and its fields in order. A number is a LEB128 varint,
// and a text or a list is its length and then its parts.
#pragma once

#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "daemon/handover/state_store.h"

namespace sw::handover {

// The daemon's own. Only key 0.
struct SavedSetup {
  struct Option {
    std::string name;
    std::string value;

    static auto fields(auto& self) { return std::tie(self.name, self.value); }
  };

  std::string program;  // where a newer one will be
  std::vector<Option> options;

  static auto fields(auto& self) { return std::tie(self.program, self.options); }
};

// Only key 0.
struct SavedFuseMount {
  std::string point;
  std::uint64_t device = 0;
  std::string init;  // the kernel's first request; empty if that is still to come

  static auto fields(auto& self) { return std::tie(self.point, self.device, self.init); }
};

// One that was read and is left to the next daemon, by its turn; or one of the module's that is in flight, by its tag.
struct SavedRequest {
  std::string bytes;  // empty for the module's

  static auto fields(auto& self) { return std::tie(self.bytes); }
};

// By node number. The block's counter holds the references.
struct SavedNames {
  struct Name {
    std::uint64_t parent = 0;
    std::string text;

    static auto fields(auto& self) { return std::tie(self.parent, self.text); }
  };

  std::vector<Name> names;
  std::string elsewhere;
  std::uint64_t references = 0;

  static auto fields(auto& self) { return std::tie(self.names, self.elsewhere); }
};

// By node number: what tells the object from others, what stat shows if it has gone, and what became of its writes.
struct SavedNode {
  std::uint8_t kind = 0;  // a FileKind
  std::uint64_t inode = 0;
  bool inode_is_stored = false;
  std::uint64_t created = 0;
  bool creation_time_may_change = false;
  std::string symlink_target;
  std::string hard_link_id;
  std::string md5;
  std::uint64_t file_id = 0;
  std::uint64_t upload = 0;
  std::uint64_t first_needle = 0;

  std::uint16_t permissions = 0;
  std::uint32_t uid = 0;
  std::uint32_t gid = 0;
  std::uint32_t links = 0;
  std::uint64_t modified = 0;
  std::uint64_t size = 0;
  bool hidden = false;

  std::uint64_t kernel_size = 0;
  std::uint64_t kernel_pages = 0;  // the fingerprint of the bytes that the kernel has; 0 if it is not known
  bool mtime_pinned = false;
  bool uncommitted = false;
  std::uint64_t losses = 0;
  bool loss_reported = true;

  static auto fields(auto& self) {
    return std::tie(self.kind, self.inode, self.inode_is_stored, self.created, self.creation_time_may_change,
                    self.symlink_target, self.hard_link_id, self.md5, self.file_id, self.upload, self.first_needle,
                    self.permissions, self.uid, self.gid, self.links, self.modified, self.size, self.hidden,
                    self.kernel_size, self.kernel_pages, self.mtime_pinned, self.uncommitted, self.losses,
                    self.loss_reported);
  }
};

// By handle.
struct SavedFile {
  // Saved only as the daemon leaves.
  struct Transfer {
    bool writes = false;
    std::string path;
    std::uint64_t began = 0;  // nanoseconds of CLOCK_MONOTONIC
    std::uint64_t bytes = 0;
    std::uint64_t by_rdma = 0;
    std::uint64_t by_http = 0;
    std::uint64_t from_disk_cache = 0;
    std::uint8_t outcome = 0;  // success, failed, expired or cancelled
    std::uint64_t failed_at = 0;
    std::string error;

    static auto fields(auto& self) {
      return std::tie(self.writes, self.path, self.began, self.bytes, self.by_rdma, self.by_http, self.from_disk_cache,
                      self.outcome, self.failed_at, self.error);
    }
  };

  std::uint64_t node = 0;
  bool writable = false;
  std::uint64_t losses_before = 0;
  std::uint32_t user = 0;
  bool made_the_file = false;
  std::vector<Transfer> transfers;

  static auto fields(auto& self) {
    return std::tie(self.node, self.writable, self.losses_before, self.user, self.made_the_file, self.transfers);
  }
};

// By handle. The kernel can go on from anywhere in the last reply.
struct SavedListing {
  std::uint64_t directory = 0;
  std::uint64_t parent_inode = 0;
  std::uint64_t first_index = 0;
  std::vector<std::string> resume_after;  // for that index and those that follow

  static auto fields(auto& self) {
    return std::tie(self.directory, self.parent_inode, self.first_index, self.resume_after);
  }
};

// By node number: a removed file's hidden path. Under key 0, the mount's id in those paths.
struct SavedHidden {
  std::string text;

  static auto fields(auto& self) { return std::tie(self.text); }
};

// By inode number.
struct SavedLocks {
  struct Lock {
    bool flock = false;
    bool exclusive = false;
    bool lost = false;
    std::uint64_t offset = 0;
    std::uint64_t length = 0;
    std::uint64_t owner = 0;
    std::uint64_t handle = 0;
    std::uint32_t process = 0;

    static auto fields(auto& self) {
      return std::tie(self.flock, self.exclusive, self.lost, self.offset, self.length, self.owner, self.handle,
                      self.process);
    }
  };

  std::uint64_t lease = 0;
  std::vector<Lock> locks;

  static auto fields(auto& self) { return std::tie(self.lease, self.locks); }
};

// By lease id.
struct SavedLease {
  std::uint64_t valid_until = 0;  // nanoseconds of CLOCK_MONOTONIC

  static auto fields(auto& self) { return std::tie(self.valid_until); }
};

// By the number under which the module may have it cached.
struct SavedModuleInode {
  bool directory = false;

  static auto fields(auto& self) { return std::tie(self.directory); }
};

// A rename that is under way or in doubt, by a number of its own, with what tells the moved object from others.
struct SavedRename {
  std::string from;
  std::string to;
  bool replaces = false;
  bool directory = false;
  std::uint64_t inode = 0;
  std::string hard_link_id;
  std::uint64_t file_id = 0;
  std::uint64_t upload = 0;
  std::uint64_t first_needle = 0;
  std::uint64_t naming = 0;

  static auto fields(auto& self) {
    return std::tie(self.from, self.to, self.replaces, self.directory, self.inode, self.hard_link_id, self.file_id,
                    self.upload, self.first_needle, self.naming);
  }
};

// By thread id: a call that the kernel may be repeating. Saved only as the daemon leaves. See fuse::Repeats.
struct SavedRepeat {
  std::uint8_t stage = 0;
  std::uint32_t opcode = 0;
  std::uint64_t refused = 0;
  std::uint64_t refused_at = 0;  // nanoseconds of CLOCK_MONOTONIC, as is found_at
  std::uint64_t directory = 0;
  std::string name;
  std::uint64_t found = 0;
  std::uint64_t found_at = 0;
  bool in_doubt = false;
  bool walked_from_root = false;
  bool missed_a_name = false;

  static auto fields(auto& self) {
    return std::tie(self.stage, self.opcode, self.refused, self.refused_at, self.directory, self.name, self.found,
                    self.found_at, self.in_doubt, self.walked_from_root, self.missed_a_name);
  }
};

// Records are written one at a time, so one may refer to another that is missing.
struct SavedState {
  template <typename Record>
  using Table = std::map<std::uint64_t, Record>;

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

// For each of the types above.
template <typename Record>
void save(Slot& slot, std::uint64_t key, const Record& record);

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
