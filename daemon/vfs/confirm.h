#pragma once

#include "daemon/vfs/tree.h"

namespace sw {

// As Tree::refresh, but it looks only at `path` and takes no lock, so a transaction can call it.
inline Result<Entry> confirm(Tree& tree, Node& node, const FilerPath& path) {
  if (path.is_root()) return Entry{.metadata = *node.metadata()};
  SW_ASSIGN(auto entry, tree.entry_at({}, path, &node));
  if (!entry) return fail(Errc::kStale, "another client has renamed or removed {}", path);
  return *std::move(entry);
}

}  // namespace sw
