#include "daemon/vfs/vfs.h"

#include <thread>

#include "daemon/vfs/attribute_editor.h"
#include "daemon/vfs/coherence.h"
#include "daemon/vfs/directories.h"
#include "daemon/vfs/files.h"
#include "daemon/vfs/locks/locks.h"
#include "daemon/vfs/name_ahead.h"
#include "daemon/vfs/names.h"

namespace sw {
namespace {

void invalidate_kernel(Node& node, const Clock& clock, const std::function<void()>& drop) {
  while (!node.begin_kernel_invalidation(clock.now())) std::this_thread::sleep_for(KernelSize::kPoll);
  drop();
  node.end_kernel_invalidation(clock.now());
}

}  // namespace

// Each part is given those above it that it needs, and stops before they do.
struct Vfs::Parts {
  Parts(const VfsOptions& chosen, const Dependencies& given, const Entry& root, std::string collection,
        const handover::RestoredState& restored_state)
      : options(chosen),
        filer(given.filer),
        kernel(given.kernel),
        clock(given.clock),
        data{given.fetcher, given.cache, given.write_back, clock},
        reporter(given.recorder, filer.settings(), std::move(collection), clock),
        transactions(filer, options.distributed_locks, options.retry_time, clock),
        tree(filer, transactions, options, root, kernel, clock, restored_state),
        space(filer, options.quota),
        write_once(filer, data),
        moves(filer, transactions, options.retry_time, clock, restored_state),
        hidden(tree, filer, transactions, moves, options, clock, restored_state),
        committer(tree, filer, transactions, lock_fences, moves, write_once, data, reporter, options),
        directories(tree, hidden, filer, clock, restored_state),
        name_ahead(tree, directories, options, clock),
        names(tree, filer, transactions, moves, hidden, committer, space, write_once, kernel, options, clock),
        files(tree, filer, hidden, committer, space, write_once, kernel, clock, reporter, data, names, restored_state),
        attributes(tree, committer, space, options, clock),
        coherence(tree, filer, hidden, kernel, options, clock, files) {
    if (!options.distributed_locks) return;
    locks.emplace(tree, filer, transactions, committer, kernel, options, clock, data, lock_fences, restored_state);
  }

  const VfsOptions& options;
  Filer& filer;
  KernelCache& kernel;
  const Clock& clock;
  const ContentEditor::Tools data;

  Reporter reporter;
  TransactionManager transactions;
  Tree tree;
  LockFences lock_fences;
  Space space;
  WriteOnce write_once;
  Moves moves;
  HiddenFiles hidden;
  Committer committer;
  Directories directories;
  NameAhead name_ahead;
  Names names;
  Files files;
  AttributeEditor attributes;
  Coherence coherence;
  std::optional<Locks> locks;  // unless the kernel keeps them
};

Vfs::Vfs(const VfsOptions& options, const Dependencies& dependencies, const Entry& root, std::string collection,
         const handover::RestoredState& restored_state)
    : parts_(std::make_unique<Parts>(options, dependencies, root, std::move(collection), restored_state)) {}

Vfs::~Vfs() = default;

const VfsOptions& Vfs::options() const {
  return parts_->options;
}

const Clock& Vfs::clock() const {
  return parts_->clock;
}

Vfs::Lookup Vfs::lookup(const Name& name, const Walk& walk) {
  const bool cached = parts_->tree.kernel_may_have(name);
  auto found = parts_->name_ahead.lookup(name.parent, name.text);
  // To refuse a revalidation would not restart the walk.
  if (found.failed_with(Errc::kStale) || (found.failed_with(Errc::kNotFound) && !cached)) {
    found = parts_->tree.check_miss(name, walk, found.error());
  }
  return {std::move(found), cached, options().consistency == Consistency::kRelaxed ? kCacheLifetime : Duration::zero()};
}

Result<Attributes> Vfs::lookup_uncached(const Name& name) {
  return parts_->tree.lookup(name.parent, name.text);
}

void Vfs::forget(NodeId node, std::uint64_t count) {
  parts_->tree.forget(node, count);
}

Result<Attributes> Vfs::make(const Name& name, const Creation& creation, const Walk& walk) {
  const WalkScope scope(walk);
  return parts_->names.create(name, creation);
}

Result<Attributes> Vfs::link(NodeId node, const Name& name, const Walk& walk) {
  const WalkScope scope(walk);
  return parts_->names.link(node, name);
}

Status Vfs::unlink(const Name& name, const Walk& walk) {
  const WalkScope scope(walk);
  return parts_->names.unlink(name);
}

Status Vfs::remove_directory(const Name& name, const Walk& walk) {
  const WalkScope scope(walk);
  return parts_->names.remove_directory(name);
}

Status Vfs::rename(const Name& from, const Name& to, const RenameOptions& how, const Walk& walk) {
  const WalkScope scope(walk);
  return parts_->names.rename(from, to, how);
}

Result<Attributes> Vfs::attributes(NodeId node) {
  auto attributes = parts_->tree.attributes(node);
  // The kernel checks a directory's mode before each call in it, and a removed one has to answer those itself.
  if (!attributes.failed_with(Errc::kStale) || !parts_->directories.is_open(node)) return attributes;
  SW_ASSIGN(const auto directory, parts_->tree.nodes().node(node));
  return directory->report(clock().now());
}

Result<Attributes> Vfs::attributes_for_read(NodeId node, HandleId file) {
  SW_TRY(parts_->files.commit_appends_of_others(file));
  return attributes(node);
}

Result<std::string> Vfs::read_link(NodeId node) {
  SW_ASSIGN(const auto metadata, parts_->tree.metadata(node));
  return metadata->symlink_target;
}

Result<Attributes> Vfs::set_attributes(NodeId node, const AttributeUpdate& update, Caller caller, const Walk& walk) {
  const WalkScope scope(walk);
  SW_TRY(parts_->tree.confirm_directory_of(node));
  return parts_->attributes.update(node, update, caller);
}

Result<std::string> Vfs::xattr(NodeId node, std::string_view name) {
  return parts_->attributes.xattr(node, name);
}

Result<std::string> Vfs::xattr_names(NodeId node) {
  return parts_->attributes.xattr_names(node);
}

Status Vfs::set_xattr(NodeId node, std::string_view name, std::string_view value, XattrMode mode, Caller caller,
                      const Walk& walk) {
  const WalkScope scope(walk);
  SW_TRY(parts_->tree.confirm_directory_of(node));
  return parts_->attributes.set_xattr(node, name, value, mode, caller);
}

Status Vfs::remove_xattr(NodeId node, std::string_view name, const Walk& walk) {
  const WalkScope scope(walk);
  SW_TRY(parts_->tree.confirm_directory_of(node));
  return parts_->attributes.remove_xattr(node, name);
}

Status Vfs::set_acl(NodeId node, const AclUpdate& update, Caller caller, const Walk& walk) {
  const WalkScope scope(walk);
  SW_TRY(parts_->tree.confirm_directory_of(node));
  return parts_->attributes.set_acl(node, update, caller);
}

Result<Capacity> Vfs::capacity() {
  return parts_->space.capacity();
}

bool Vfs::may_be_open(NodeId node) const {
  const auto known = parts_->tree.nodes().node(node);
  if (!known) return false;
  if ((*known)->kind() == FileKind::kRegular) return (*known)->is_open();
  if ((*known)->kind() == FileKind::kDirectory) return parts_->directories.is_open(node);
  return (*known)->kind() != FileKind::kSymlink;
}

Result<OpenedFile> Vfs::open(NodeId node, const OpenOptions& how, const Walk& walk) {
  const WalkScope scope(walk);
  return parts_->files.open(node, how);
}

Result<CreatedFile> Vfs::create(const Name& name, const Creation& creation, const OpenOptions& how, IfExists if_exists,
                                const Walk& walk) {
  const WalkScope scope(walk);
  return parts_->files.create(name, creation, how, if_exists);
}

Result<CreatedFile> Vfs::create_unnamed(NodeId directory, const Creation& creation, const OpenOptions& how,
                                        const Walk& walk) {
  const WalkScope scope(walk);
  return parts_->files.create_unnamed(directory, creation, how);
}

Result<ReadReply> Vfs::read(HandleId file, ByteRange range, ReadDestination destination) {
  return parts_->files.read(file, range, destination);
}

Result<std::size_t> Vfs::write(HandleId file, std::uint64_t offset, Bytes bytes, WriteKind kind) {
  return parts_->files.write(file, offset, bytes, kind);
}

Result<std::uint64_t> Vfs::seek(HandleId file, std::uint64_t offset, SeekTarget target) {
  return parts_->files.seek(file, offset, target);
}

Status Vfs::allocate(NodeId node, ByteRange range, Allocation how) {
  return parts_->attributes.allocate(node, range, how);
}

Status Vfs::rewrite_chunks(const FilerPath& path, std::span<const Chunk> chunks) {
  SW_TRY(parts_->space.check_quota());
  Committer::Change change;
  for (const Chunk& chunk : chunks) change.content.copied.insert(chunk.id);
  SW_ASSIGN(const NodeId node, parts_->tree.resolve(path.relative_to(options().root)));
  const auto changed = parts_->committer.change(node, change);
  forget(node);
  return changed ? Status() : changed.error();
}

Status Vfs::sync(HandleId file) {
  return parts_->files.sync(file);
}

Status Vfs::flush(NodeId node, HandleId file, LockOwner process) {
  Status flushed = parts_->files.flush_if_writable(file);
  if (parts_->locks) parts_->locks->descriptor_closed(node, file, process);
  return flushed;
}

bool Vfs::release(NodeId node, HandleId file) {
  parts_->files.closing(file);
  if (parts_->locks) parts_->locks->handle_closed(node, file);
  return parts_->files.close(file);
}

void Vfs::close(HandleId file) {
  parts_->files.close(file);
}

Result<HandleId> Vfs::open_directory(NodeId node, const Walk& walk) {
  const WalkScope scope(walk);
  return parts_->directories.open(node);
}

Result<std::vector<DirectoryItem>> Vfs::read_directory(HandleId directory, std::uint64_t position, bool with_nodes,
                                                       const ReserveItem& reserve) {
  return parts_->directories.read(directory, position, with_nodes, reserve);
}

void Vfs::close_directory(HandleId directory) {
  parts_->directories.close(directory);
}

Status Vfs::sync_directory(NodeId node) {
  return parts_->committer.flush(node);
}

Status Vfs::try_lock(NodeId node, const FileLock& wanted) {
  return parts_->locks->try_set(node, wanted);
}

void Vfs::lock_when_free(NodeId node, const FileLock& wanted, const std::stop_token& cancel,
                         std::function<void(const Status&)> done) {
  parts_->locks->set_when_free(node, wanted, cancel, std::move(done));
}

Result<std::optional<FileLock>> Vfs::conflicting_lock(NodeId node, const FileLock& wanted) {
  return parts_->locks->obstacle_to(node, wanted);
}

bool Vfs::holds_lock(NodeId node, const FileLock& lock) {
  return parts_->locks->has_any(node, lock);
}

void Vfs::unlock_all(NodeId node, HandleId file) {
  parts_->locks->handle_closed(node, file);
}

bool Vfs::pages_in_use(NodeId node) {
  return parts_->tree.pages_in_use(node);
}

void Vfs::invalidate_attributes_with(NodeId node, const std::function<void()>& drop) {
  const auto known = parts_->tree.nodes().node(node);
  if (!known) return drop();
  if (!(*known)->kernel_has_no_attributes()) invalidate_kernel(**known, clock(), drop);
}

void Vfs::invalidate_pages_with(NodeId node, std::optional<ByteRange> part, const std::function<void()>& drop) {
  const auto known = parts_->tree.nodes().node(node);
  if (!known) return drop();
  Node& file = **known;
  const PageEpoch epoch = file.epoch();
  invalidate_kernel(file, clock(), [&] {
    const Instant began_at = clock().now();
    file.begin_page_invalidation(began_at);
    drop();
    file.end_page_invalidation(part.value_or(kEveryByte), began_at, clock().now());
  });
  if (!part) file.invalidation_finished(epoch);
}

void Vfs::invalidate(NodeId node) {
  parts_->tree.invalidate(node);
}

void Vfs::kernel_missed_change(NodeId node, bool of_bytes) {
  parts_->tree.kernel_missed_change(node, of_bytes);
}

Result<NodeRef> Vfs::node(NodeId node) const {
  SW_ASSIGN(auto known, parts_->tree.nodes().node(node));
  return NodeRef(std::move(known));
}

bool Vfs::has_name(NodeId node) const {
  return parts_->tree.nodes().name_count(node) > 0;
}

bool Vfs::is_hidden(const NodeRef& node) const {
  return parts_->hidden.holds(*node.node_);
}

Attributes Vfs::cached_attributes(const NodeRef& node) {
  const Instant now = clock().now();
  return node.node_->report(now);
}

Status Vfs::revalidate(const NodeRef& node) {
  return parts_->tree.revalidate(*node.node_);
}

bool Vfs::is_renamed_to(const NodeRef& earlier, const NodeRef& later) {
  if (earlier.id() == kRootNode || earlier.removed() || !earlier.node_->is(*later.node_->metadata())) return false;
  const auto there = parts_->tree.refresh(*earlier.node_);
  const auto here = path_of(later.id());
  return there ? here && *here == there->path() : there.failed_with(Errc::kStale);
}

Result<ListingPage> Vfs::list(NodeId directory, std::string after, std::optional<std::uint32_t> limit) {
  ListQuery query{.after = std::move(after)};
  query.limit = limit.value_or(query.limit);
  return parts_->directories.fetch(directory, std::move(query));
}

Result<Attributes> Vfs::adopt(NodeId directory, const Entry& entry, Instant asked_at) {
  return parts_->tree.adopt(directory, entry, asked_at);
}

Vfs::MemoryUse Vfs::memory_use() const {
  const MemoryMeter& meter = *parts_->tree.meter();
  return {meter.used(), meter.limit(), meter.nearly_full()};
}

Result<FilerPath> Vfs::path_of(NodeId node) const {
  SW_ASSIGN(auto location, parts_->tree.nodes().location(node));
  return std::move(location.path);
}

std::vector<NodeRef> Vfs::open_files(bool only_writable) const {
  std::vector<NodeRef> files;
  for (auto& node : parts_->files.open_nodes(only_writable)) files.push_back(NodeRef(std::move(node)));
  return files;
}

std::vector<FileActivity> Vfs::activity_since(Instant then) const {
  return parts_->files.active_since(then);
}

void Vfs::stop_lock_waits() {
  if (parts_->locks) parts_->locks->stop_waiting();
}

Status Vfs::sync_file_system(MappedPages pages) {
  if (pages == MappedPages::kWriteBack) {
    for (const auto& node : parts_->files.open_nodes(true)) SW_TRY(parts_->kernel.invalidate_pages_now(node->id()));
  }
  Status flushed = parts_->committer.flush_pending();
  if (!flushed && !flushed.failed_with(Errc::kIo)) return flushed;
  SW_TRY(parts_->data.write_back.uploader().sync_all());
  return flushed;
}

Status Vfs::sync_all() {
  return parts_->committer.flush_all();
}

Status Vfs::finish(const Status& outcome) {
  Status flushed = sync_all();
  if (parts_->locks) parts_->locks->release_all();
  parts_->hidden.release_all();
  parts_->files.end_transfers(outcome);
  return flushed;
}

void Vfs::hand_over() {
  static_cast<void>(sync_all());
  parts_->tree.nodes().save_with_pages();
  parts_->files.save_transfers();
}

}  // namespace sw
