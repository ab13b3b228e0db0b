// The kernel walks a path through names that it has cached, and tells us only the node at which it ended. If another
// host has moved that node, or a folder above it, we would follow it and act on what the path no longer names. So such
// a request fails with kStale, on which the kernel looks up every name again and repeats the call, once.
#pragma once

#include <array>
#include <optional>

#include "daemon/vfs/types.h"

namespace sw {

// How the kernel came to a request.
struct Walk {
  // The file, or the folders of the names. A rename and a link have two; NodeId{} is none.
  std::array<NodeId, 2> ends{};

  Instant ended_at;

  // Set if this is the repeat: no name that was wrong by then has been used. A node that had moved is then meant, as
  // the caller's working directory or by way of a descriptor.
  std::optional<Instant> restarted_at;
};

// Has Tree check the calling thread's walk, until the scope ends. Tree does that in the step in which it turns a node
// into a path, so no move can come between, and it asks the filer nothing more unless a file has several names.
class WalkScope {
 public:
  explicit WalkScope(const Walk& walk);
  WalkScope(const WalkScope&) = delete;
  WalkScope& operator=(const WalkScope&) = delete;
  ~WalkScope();

  // The calling thread's walk, if it ended at this node and that has not been confirmed. Otherwise null.
  static const Walk* unconfirmed(NodeId node);

  // The path did name the node during the call, so the rest of the call may follow it wherever it goes.
  static void confirm(NodeId node);

 private:
  Walk walk_;
  Walk* const outer_;
};

}  // namespace sw
