// A file system that does one step at a time: what the mounts together must look like. docs/semantics.md states the
// same rules for users.
//
// A call is a few steps, all between its start and its end. As in Linux, it first looks up the components of its paths,
// one step each, and then acts in one step on what it has found. Beyond a local disk, it allows only this:
//
// - Written bytes reach the file in one step, at any time from the `write` to the end of the `close`.
// - A `read` gives bytes and a size that the file has had since it was opened, or ESTALE if it has shrunk. Under a
//   lock the bytes are no older than that, and neither is the size unless the file changes.
// - A descriptor may give ESTALE, and then changes nothing, once the name that it was opened by has been removed or
//   replaced. A rename does not count as that.
// - Until a rename returns, a lookup may find its two names as they were before. If the host did not know the name that
//   is being replaced, it may also find that missing.
// - The kernel decides some calls by itself, from names that another host may have moved since it looked them up. Those
//   calls change nothing.
// - A lock may outlast its file's close, where the kernel reports that late or a host has met a fault.
// - A host that has met a fault may get ESTALE from a descriptor, and others may lose track of a file that it renames.
//   If it loses its leases, a change to a file or its names may give EIO, and it may take another host's change for its
//   own, or try again to create what another has moved away. The first commit of a new file may give EIO after any
//   fault.
// - A call that gives EIO, or whose host dies, may be left undone, and a file that it was replacing may be put back.
#pragma once

#include <compare>

#include "tests/sharing/history.h"

namespace sw::sharing {

// A call, and what the rest of its round means for it.
struct Attempt {
  Call call;
  int number = 0;                // unique in the round
  bool disturbed = false;        // its host has met a fault
  bool renames_unheard = false;  // a rename may have been cut off, and then gives no event
  bool cached_names = false;     // as in Round
  bool lost_leases = false;      // it has been cut off for so long that others may have done the same thing
  bool meets_lock = false;       // another lock may be held during the call
  bool knew_name = false;        // its host has just had `call.path` open
};

class Model {
 public:
  Model(const Tree& tree, std::size_t hosts);

  struct Step;

  // The ways in which the call can take its next step now, on the way to the result that it had.
  std::vector<Step> steps(const Attempt& attempt) const;

  Tree tree() const;

  auto operator<=>(const Model&) const = default;

 private:
  class Stepper;

  // A directory's entry. It stays the same when it is renamed. The root is all zeros.
  struct Link {
    int id = 0;
    int node = 0;
    auto operator<=>(const Link&) const = default;
  };

  // A directory, and a name in it.
  using Slot = std::pair<int, std::string>;

  struct Contents {
    std::string data;
    bool linked = false;
    auto operator<=>(const Contents&) const = default;
  };

  // A rename that has taken effect and has not returned.
  struct Renaming {
    Slot from;
    Slot to;
    Link moved;
    std::optional<Link> replaced;
    auto operator<=>(const Renaming&) const = default;
  };

  struct Host {
    std::vector<Link> found;  // by the lookups of the call under way
    std::optional<Renaming> renaming;
    std::optional<Link> set_aside;  // the target of a rename that it did not finish
    bool made_once = false;         // by the create under way, whose answer was lost

    std::optional<Link> opened;
    std::optional<std::pair<std::string, std::optional<std::size_t>>> unwritten;  // with no offset for an append
    std::set<std::string> versions;                                               // of the file that it may read
    std::set<std::size_t> earlier_sizes;                                          // from before its lock
    bool made_file = false;
    bool shrunk = false;
    bool holds_lock = false;
    bool may_lose_lock = false;
    bool lost_lock = false;
    std::set<int> has_opened;  // the kernel reports a close late

    auto operator<=>(const Host&) const = default;
  };

  void add_to(Tree& tree, std::map<int, std::string>& first_names, int directory, const std::string& path) const;

  std::map<Slot, Link> entries_;
  std::map<int, Contents> files_;  // any other node is a directory
  std::vector<Host> hosts_;
  std::set<std::pair<Slot, Link>> former_;  // the entries that have gone in this round
};

struct Model::Step {
  Model after;
  bool ends_call = false;
};

}  // namespace sw::sharing
