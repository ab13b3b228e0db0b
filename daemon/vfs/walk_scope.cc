#include "daemon/vfs/walk_scope.h"

#include <algorithm>
#include <utility>

namespace sw {
namespace {

thread_local Walk* current_walk = nullptr;

}  // namespace

WalkScope::WalkScope(const Walk& walk) : walk_(walk), outer_(std::exchange(current_walk, &walk_)) {}

WalkScope::~WalkScope() {
  current_walk = outer_;
}

const Walk* WalkScope::unconfirmed(NodeId node) {
  return current_walk != nullptr && std::ranges::count(current_walk->ends, node) > 0 ? current_walk : nullptr;
}

bool WalkScope::names_are_bound() {
  return current_walk != nullptr && current_walk->names_are_bound;
}

bool WalkScope::is_confirmed_repeat() {
  return current_walk != nullptr && current_walk->restarted_at && current_walk->ends == Walk().ends;
}

void WalkScope::confirm(NodeId node) {
  if (current_walk != nullptr) std::ranges::replace(current_walk->ends, node, NodeId{});
}

}  // namespace sw
