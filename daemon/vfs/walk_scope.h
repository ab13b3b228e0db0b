#pragma once

#include "daemon/vfs/types.h"

namespace sw {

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

  static bool names_are_bound();

  // Whether this is the kernel's repeat of a call, whose own lookups have led to its node.
  static bool is_confirmed_repeat();

  // The path did name the node during the call, so the rest of the call may follow it wherever it goes.
  static void confirm(NodeId node);

 private:
  Walk walk_;
  Walk* const outer_;
};

}  // namespace sw
