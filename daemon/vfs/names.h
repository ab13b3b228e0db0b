#pragma once

#include "daemon/vfs/services.h"

namespace sw {

// Makes, removes and renames names. The kernel has checked permissions; everything else is checked here against the
// filer, which checks next to nothing. kStale asks the kernel to look the names up again. Safe from any thread.
class Names {
 public:
  using Name = Tree::Name;

  struct Creation {
    FileKind kind = FileKind::kRegular;
    std::uint16_t permissions = 0;
    std::uint32_t uid = 0;
    std::uint32_t gid = 0;
    std::uint32_t device = 0;
    std::string symlink_target;
    std::optional<Caller> writer;  // who will flush it, and is told if that fails
  };

  explicit Names(Services& services) : with_(services) {}

  // The node gains a reference, as by a lookup.
  Result<Attributes> create(const Name& name, const Creation& creation);
  Result<Attributes> link(NodeId id, const Name& name);

  Status unlink(const Name& name);
  Status remove_directory(const Name& name);
  Status rename(const Name& from, const Name& to, bool may_replace);

 private:
  struct Occupant;
  class DoubtUnlessDone;

  Result<Occupant> occupant_of(const Name& name);
  Result<Tree::Located> check_parent(const Name& name);
  Status still_at(Node& folder, const FilerPath& path);
  Result<Entry> insert_checking(Node& folder, const Metadata& inherited, const FilerPath& path, const Entry& entry);
  Result<Entry> insert(const FilerPath& path, const Entry& entry);
  Status erase(const FilerPath& path, const Entry& entry);
  bool may_erase_unseen(Node& node, const FilerPath& path);
  Status unlink_checked(const std::shared_ptr<Node>& node, const Name& name, const FilerPath& path,
                        const std::optional<Version>& only);
  void mark_removed(Node& node, const Name& name);
  Status check_empty(const FilerPath& folder);
  Status drop_name(const std::shared_ptr<Node>& node, const Name& name, const FilerPath& path, const Entry& entry);
  Status check_rename(const Entry& source, const std::optional<Entry>& target, const PathLocks::Lock& paths);
  Status replace(const std::shared_ptr<Node>& node, const Name& name, const PathLocks::Lock& paths, const Entry& source,
                 const Entry& target);

  Services& with_;
};

}  // namespace sw
