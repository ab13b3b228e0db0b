#pragma once

#include "daemon/vfs/committer.h"
#include "daemon/vfs/hidden_files.h"
#include "daemon/vfs/moves.h"
#include "daemon/vfs/space.h"
#include "daemon/vfs/tree.h"
#include "daemon/vfs/write_once.h"

namespace sw {

// Makes, removes and renames names. The kernel has checked permissions; everything else is checked here against the
// filer, which checks next to nothing. kStale asks the kernel to look the names up again. Safe from any thread.
class Names {
 public:
  Names(Tree& tree, Filer& filer, TransactionManager& transactions, Moves& moves, HiddenFiles& hidden,
        Committer& committer, Space& space, WriteOnce& write_once, KernelCache& kernel, const VfsOptions& options,
        const Clock& clock)
      : tree_(tree),
        filer_(filer),
        transactions_(transactions),
        moves_(moves),
        hidden_(hidden),
        committer_(committer),
        space_(space),
        write_once_(write_once),
        kernel_(kernel),
        options_(options),
        clock_(clock) {}

  // The node gains a reference, as by a lookup.
  Result<Attributes> create(const Name& name, const Creation& creation);
  Result<Attributes> create_unnamed(NodeId parent, const Creation& creation);  // a hidden file, which link() can name
  Result<Attributes> link(NodeId id, const Name& name);

  Status unlink(const Name& name);
  Status remove_directory(const Name& name);
  Status rename(const Name& from, const Name& to, const RenameOptions& how);

 private:
  struct Occupant;
  class InvalidateUnlessDone;

  // A change of names, from its first lock to its last call.
  struct Step {
    Transaction transaction;
    std::vector<Metadata> in_doubt;  // what its unanswered creates may have made
  };

  // One end of a rename.
  struct End {
    const Name& name;
    const FilerPath& path;
    std::shared_ptr<Node> node;  // null if the name is free
  };

  bool is_sticky(NodeId id);
  Result<Occupant> occupant_of(const Name& name);
  Result<std::optional<Entry>> read_occupant(const Name& name, const FilerPath& path, Node* expected);
  Status with_current_occupants(std::initializer_list<NodeId> directories, const std::function<Status()>& attempt);
  Error follow_if_moved(Node& directory, const Error& failure);

  Status fetch_if_remote(const Node& node);

  Result<Entry> new_entry(const FilerPath& path, const Creation& creation, const Metadata& parent) const;
  Result<Entry> insert_unnamed(const FilerPath& hidden, const FilerPath& placement, const Creation& creation,
                               const Metadata& parent);
  Result<Attributes> give_first_name(Node& node, Node& directory, const Name& name);
  Status move_to_free_name(Node& node, Node& directory, const FilerPath& path);

  Result<Entry> insert_new(Node& directory, const FilerPath& path, const Creation& creation);
  Result<Entry> insert_checking(Step& step, Node& directory, const Metadata& inherited, const FilerPath& path,
                                const Entry& entry);
  Result<std::optional<Entry>> insert_link(Node& node, Node& directory, const FilerPath& path,
                                           std::optional<Timestamp>& unanswered);
  Result<Entry> insert(Step& step, const FilerPath& path, Entry entry);

  Status unlink_once(const Name& name);
  bool may_erase_unseen(Node& node, const FilerPath& path);
  Status unlink_checked(Transaction& transaction, Node& node, const Name& name, const FilerPath& path,
                        const std::optional<Version>& only);
  Status remove_directory_once(const Name& name);
  Status remove_name(Transaction& transaction, Node& node, const Name& name, const FilerPath& path, const Entry& entry);
  Status erase(Transaction& transaction, const FilerPath& path, const Entry& entry);
  void mark_removed(Node& node, const Name& name);

  Status rename_once(const Occupant& mover, const Name& from, const Name& to, bool may_replace);
  Status rename_locked(Transaction& transaction, const End& from, const End& to, Node& directory, bool may_replace);
  Status check_move(const Entry& source, const FilerPath& from, const FilerPath& to);
  Status check_target(const Entry& source, const Entry& target, const FilerPath& to);
  Status replace(Transaction& transaction, const FilerPath& from, const End& to, const Entry& source,
                 const Entry& target);

  Tree& tree_;
  Filer& filer_;
  TransactionManager& transactions_;
  Moves& moves_;
  HiddenFiles& hidden_;
  Committer& committer_;
  Space& space_;
  WriteOnce& write_once_;
  KernelCache& kernel_;
  const VfsOptions& options_;
  const Clock& clock_;
};

}  // namespace sw
