#pragma once

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "client/meta/path.h"
#include "common/base/mutex.h"
#include "daemon/vfs/node.h"

namespace sw {

// Far more than the kernel usually takes to drop a name. It is short because a refused lookup can reach the program.
inline constexpr Duration kNameInvalidationTime = std::chrono::seconds(2);

// The nodes that the kernel knows, and their names. Safe from any thread; no call waits for the cluster.
//
// SeaweedFS finds files only by path, so every change here is saved for the next daemon.
class NodeTable {
 public:
  struct Location {
    Name name;  // empty for the root, and for a node that is elsewhere
    FilerPath path;
  };

  struct Named {
    std::string name;
    std::shared_ptr<Node> node;
  };

  // `root` has its inode number filled in.
  NodeTable(FilerPath root_path, const Entry& root, Instant asked_at, Node::Context context);

  // Takes over an earlier daemon's nodes. Call it before anything else.
  void restore(const handover::RestoredState& restored_state);

  // See Node::save_with_pages.
  void save_with_pages() const;

  // kStale if the number is unknown.
  Result<std::shared_ptr<Node>> node(NodeId id) const;

  // Where to look for the node: by the newest of its names that has a path.
  // kStale if it, or a directory above it, has neither a name nor an "elsewhere".
  Result<Location> location(NodeId id) const;

  // The node for an entry that the filer, asked at `asked_at`, showed in `parent`, with one more reference.
  // A name that has changed here since then, or whose node has, is left as it is.
  Result<std::shared_ptr<Node>> bind(NodeId parent, const Entry& entry, Instant asked_at);

  // This mount has removed the name, and the kernel knows that. A name that was bound after `asked_at` stays.
  void unbind(const Name& name, Instant asked_at);

  // The filer, asked at `asked_at`, no longer had this name's node at that path. That says nothing if its directory has
  // been followed to another path meanwhile. The kernel may go on using a name that is lost in this way, or by bind()
  // or rule_out(), until it has been told or the name has expired.
  void lose(const Location& location, Instant asked_at);

  // The same, by an event's word. That leaves the name bound, but the kernel may forget it before any question is put.
  void suspect_loss(const Name& name, Instant now);

  // Whether the node, or a directory above any of its names, has lost a name since `then`.
  bool lost_name_since(NodeId id, Instant then) const;

  // Whether a lookup since `then` has found the node, and every name that was found so still leads to it.
  bool found_since(NodeId id, Instant then) const;

  // Where the directory was before it, or one above it, lost a name since `then`. Nothing if none has, or if we can't
  // say.
  std::optional<FilerPath> former_path(NodeId directory, Instant then) const;

  // Whether the name is bound, or has been lost since `then`. One name may be taken for another, but none is missed.
  bool known_since(const Name& name, Instant then) const;

  // Likewise, whether it has been lost since then, and a lookup has found another client's file there.
  bool replaced_since(const Name& name, Instant then) const;

  // When a lookup found the node that has this name. Instant::min() if it has none, or has it from this mount.
  Instant discovered_at(const Name& name) const;

  // Null if the kernel knows no such name, path or link.
  std::shared_ptr<Node> named(const Name& name) const;
  std::optional<Name> name_of(const FilerPath& path) const;
  std::shared_ptr<Node> linked(const std::string& hard_link_id) const;

  // Up to `max` of the known names that come after this one in its directory, in order.
  std::vector<Named> following(const Name& name, std::size_t max) const;

  // The nodes of this object that have this path, or are not named from the root. There can be several, since a closed
  // file that another client has moved becomes a new node, and the kernel may keep the old one.
  std::vector<std::shared_ptr<Node>> last_seen_at(const FilerPath& path, const Metadata& metadata) const;

  // The nodes that show this inode number, which need not be one object.
  std::vector<std::shared_ptr<Node>> numbered(std::uint64_t inode) const;

  // The node's inode number has changed.
  void renumber(NodeId id);

  // The node has turned out to be a hard link.
  void note_hard_link(NodeId id, const std::string& hard_link_id);

  std::size_t name_count(NodeId id) const;
  std::vector<Name> names(NodeId id) const;

  // Whether the node and every directory above it has a name.
  bool is_named_from_root(NodeId id) const;

  // The directory itself or the nearest above it that has no known place. Null if there is none.
  std::shared_ptr<Node> lost_ancestor(NodeId directory) const;

  // After this mount has made the change in the filer.
  void mark_created(NodeId id, const Name& name);
  void link(NodeId id, const Name& name, Instant now);
  void rename(NodeId id, const Location& from, const Location& to, Instant now);

  // Where to look once the node has no name: it was hidden here, or renamed by another client. Nothing to clear it.
  void set_elsewhere(NodeId id, std::optional<FilerPath> path);

  // Another client has renamed it. Where its other hard links went is remembered too, for when this one goes.
  void follow(NodeId id, const FilerPath& from, FilerPath to, Instant now);

  // That place has turned out to be wrong. True if the node has lost a name by that.
  bool rule_out(NodeId id, const Location& location, Instant asked_at);

  // Takes and gives up references. A node leaves when it has neither references nor children.
  void hold(NodeId id);
  void forget(NodeId id, std::uint64_t count);

  // Up to `max` names of nodes that have not been used since the last time round. Each call goes on from the last.
  std::vector<UnusedNode> unused(std::size_t max);

  // Rises by one for each node that leaves.
  std::uint64_t departures() const;

 private:
  static constexpr std::size_t kLossSlots = 4096;

  using ByInode = std::set<std::pair<std::uint64_t, NodeId>>;

  struct Record {
    std::uint64_t references = 0;
    std::uint64_t children = 0;
    std::uint64_t inode = 0;  // as first seen
    std::vector<Name> names;  // several only for hard links
    Instant lost_name_at = Instant::min();
    Instant lost_name_found_at = Instant::min();  // the latest lookup of any name that it has lost since
    std::unique_ptr<const Name> lost_name;        // of a directory
    std::string hard_link_id;
    std::optional<FilerPath> elsewhere;
    Instant followed_at = Instant::min();
    std::vector<FilerPath> other_links;  // each takes the place of `elsewhere` when that is ruled out
    std::shared_ptr<Node> node;
    handover::Slot slot;

    void count(std::uint64_t now) { slot.set_counter(references = now); }
    void save();
  };

  struct Binding {
    NodeId node{};
    Instant since;
    Instant discovered_at = Instant::min();  // unless this mount gave the node the name
  };

  static std::size_t loss_slot(const Name& name);

  Result<Location> location_locked(NodeId id) const SW_REQUIRES(mutex_);
  bool is_named_from_root_locked(NodeId id) const SW_REQUIRES(mutex_);
  void lose_locked(const Location& location, Instant asked_at) SW_REQUIRES(mutex_);
  bool lost_above(const Name& name, Instant then) const SW_REQUIRES(mutex_);
  Result<FilerPath> directory_path(NodeId id) const SW_REQUIRES(mutex_);
  std::optional<Name> name_of_locked(const FilerPath& path) const SW_REQUIRES(mutex_);
  std::vector<std::shared_ptr<Node>> find_in(const ByInode& index, std::uint64_t inode) const SW_REQUIRES(mutex_);
  void unbind_locked(const Name& name, Instant asked_at) SW_REQUIRES(mutex_);
  void note_loss(const Name& name, Instant asked_at) SW_REQUIRES(mutex_);
  Binding& rebind(NodeId id, const Name& name, Instant now) SW_REQUIRES(mutex_);
  Record& record_for(const Entry& entry, NodeId parent, Instant asked_at) SW_REQUIRES(mutex_);
  Record& add_record(std::shared_ptr<Node> node) SW_REQUIRES(mutex_);
  NodeId remove_name(const Name& name) SW_REQUIRES(mutex_);
  void collect(NodeId id) SW_REQUIRES(mutex_);

  const FilerPath root_path_;
  const Node::Context context_;
  const Instant started_at_;

  mutable Mutex mutex_;
  std::unordered_map<NodeId, Record> records_ SW_GUARDED_BY(mutex_);
  std::map<Name, Binding> bindings_ SW_GUARDED_BY(mutex_);
  std::unordered_map<std::string, NodeId> by_hard_link_ SW_GUARDED_BY(mutex_);
  ByInode by_inode_ SW_GUARDED_BY(mutex_);
  // These two are apart, since a server's copies share a number, and there may be any number of those.
  ByInode nameless_ SW_GUARDED_BY(mutex_);
  ByInode followed_ SW_GUARDED_BY(mutex_);                        // those with a `followed_at`
  std::array<Instant, kLossSlots> losses_ SW_GUARDED_BY(mutex_);  // the latest, by a hash of the name
  std::uint64_t last_id_ SW_GUARDED_BY(mutex_) = raw(kRootNode);
  std::size_t next_bucket_ SW_GUARDED_BY(mutex_) = 0;  // of records_, for unused()
};

}  // namespace sw
