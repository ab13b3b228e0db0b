#include "daemon/vfs/mount_root.h"

#include "common/base/log.h"
#include "daemon/vfs/node.h"

namespace sw {
namespace {

constexpr int kBucketAttempts = 5;

Result<Entry> find_or_make_root(Filer& filer, const VfsOptions& options, const Metadata& mount_point) {
  if (options.root.is_root()) {
    Entry top{.metadata = mount_point};
    top.metadata.inode = 1;
    return top;
  }
  VfsOptions above = options;
  above.root = options.root.parent();
  SW_ASSIGN(const Entry parent, find_or_make_root(filer, above, mount_point));

  auto entry = filer.lookup(options.root);
  if (entry.failed_with(Errc::kNotFound) && !options.read_only) {
    Entry made{.metadata = mount_point};
    SW_ASSIGN(const WallTime now, filer.time());
    made.metadata.modified = made.metadata.changed = made.metadata.accessed = Timestamp::of(now);
    made.metadata.created = made.metadata.modified.seconds;
    made.metadata.inode = new_inode_number();
    entry = filer.create(options.root, made);
    if (entry.failed_with(Errc::kExists)) entry = filer.lookup(options.root);
  }
  if (entry.failed_with(Errc::kNotFound) || (entry && entry->metadata.kind != FileKind::kDirectory)) {
    return fail(Errc::kNotDirectory, "the filer has no directory {}; give --root an existing one", options.root);
  }
  if (entry) entry->metadata.inode = inode_number(*entry, parent.metadata.inode);
  return entry;
}

// The filer removes a bucket's directories soon after their last file, unless the bucket says otherwise. As with
// `weed mount`, a mount of the bucket itself says so, if nobody has chosen before.
Status keep_empty_directories(Filer& filer, const FilerPath& bucket, std::uint64_t inode) {
  SW_ASSIGN(Entry entry, filer.lookup(bucket));
  if (entry.metadata.keeps_empty_directories) return {};
  entry.metadata.keeps_empty_directories = true;
  if (entry.metadata.inode == 0) entry.metadata.inode = inode;
  SW_TRY(filer.update(bucket, entry));
  return {};
}

}  // namespace

Result<Entry> open_root(Filer& filer, const VfsOptions& options, const Metadata& mount_point) {
  SW_ASSIGN(Entry root, find_or_make_root(filer, options, mount_point));
  if (options.read_only || !filer.settings().is_bucket(options.root)) return root;
  Status kept = Error{Errc::kConflict};
  for (int attempt = 0; attempt < kBucketAttempts && kept.failed_with(Errc::kConflict); ++attempt) {
    kept = keep_empty_directories(filer, options.root, root.metadata.inode);
  }
  if (!kept) log::warning("the filer may remove empty directories from {}: {}", options.root, kept.error().message);
  return root;
}

}  // namespace sw
