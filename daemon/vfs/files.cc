#include "daemon/vfs/files.h"

#include <sys/stat.h>

#include <algorithm>

#include "common/base/interrupt.h"
#include "common/base/log.h"
#include "common/base/mutex.h"
#include "daemon/meters/moved.h"
#include "daemon/vfs/rename_wait.h"

namespace sw {
namespace {

// A file that keeps being rewritten under a read.
constexpr int kMostVersionsPerRead = 8;

// Bounds the memory for a file's uncommitted chunks, and the size of the update.
constexpr std::size_t kMostPendingChunks = 65536;

// Up to this size, a file that is at hand goes into the page cache as it is opened.
constexpr std::uint64_t kLargestFill = 256 * kKiB;

// For an invalidation that has begun to reach the kernel, before that repeats a read.
constexpr Duration kInvalidationTime = std::chrono::milliseconds(2);

// A name that other hosts keep making and removing.
constexpr int kMaxCreateAttempts = 8;

constexpr std::array kActions = {ops::Action::kRead, ops::Action::kWrite};

// The module, which names no user, passes no signal on: only the deadline of a request interrupts it.
Error as_recorded(const Error& failure, bool has_user) {
  if (has_user || failure.code != Errc::kInterrupted) return failure;
  return {Errc::kTimedOut, "the cluster has not answered in time"};
}

// The kernel checks no permission on a file that it believes to be new. We know neither the caller's other groups nor
// its capabilities, nor how this host protects the files in a sticky directory, and a truncate would clear set-id bits.
bool surely_may_open(const Attributes& file, const Metadata& directory, const Creation& caller) {
  const auto allows = [&](int bits) { return (file.permissions & bits) == bits; };
  if (file.kind != FileKind::kRegular || (file.permissions & (S_ISUID | S_ISGID)) != 0) return false;
  if (file.uid == caller.uid) return allows(S_IRUSR | S_IWUSR);
  return (directory.permissions & S_ISVTX) == 0 && allows(S_IRGRP | S_IWGRP) &&
         (file.gid == caller.gid || allows(S_IROTH | S_IWOTH));
}

}  // namespace

struct Files::Handle {
  Handle(std::shared_ptr<Node> file, bool may_write, std::optional<std::uint32_t> opener)
      : node(std::move(file)), writable(may_write), user(opener), losses_before(node->lost_writes().count()) {}

  Transfer* started(ops::Action action) const { return shown.at(raw(action)).load(std::memory_order_acquire); }

  Transfer& start(std::shared_ptr<Transfer> transfer) {
    const MutexLock lock(starting);
    const auto place = raw(transfer->action());
    if (!transfers.at(place)) transfers.at(place) = std::move(transfer);
    shown.at(place) = transfers.at(place).get();
    return *transfers.at(place);
  }

  std::shared_ptr<Transfer> shared(ops::Action action) {
    const MutexLock lock(starting);
    return transfers.at(raw(action));
  }

  const std::shared_ptr<Node> node;
  const bool writable;
  const std::optional<std::uint32_t> user;
  std::uint64_t losses_before;
  bool made_the_file = false;
  std::atomic<bool> warned_of_freed_data = false;
  HandleId id{};
  Node::Epoch opened_in{};
  handover::Slot slot;

  // One for each action, from its first byte on. Once it is shown, it needs no lock.
  Mutex starting;
  std::array<std::shared_ptr<Transfer>, kActions.size()> transfers SW_GUARDED_BY(starting);
  std::array<std::atomic<Transfer*>, kActions.size()> shown{};
};

Files::Files(Tree& tree, Filer& filer, HiddenFiles& hidden, Committer& committer, Space& space, WriteOnce& write_once,
             KernelCache& kernel, const Clock& clock, Reporter& reporter, ContentEditor::Tools data, Names& names,
             const handover::Heritage& heritage)
    : tree_(tree),
      filer_(filer),
      hidden_(hidden),
      committer_(committer),
      space_(space),
      write_once_(write_once),
      kernel_(kernel),
      clock_(clock),
      reporter_(reporter),
      data_(data),
      names_(names),
      store_(heritage.store),
      file_ahead_(tree.nodes(), data.cache),
      handles_(heritage.numbers_from()) {
  for (const auto& [number, saved] : heritage.saved.files) {
    const auto node = tree_.nodes().node(NodeId{saved.node});
    if (!node) continue;
    const bool pinned = (*node)->mtime_pinned();
    (*node)->add_opener(saved.writable);
    (*node)->pin_mtime(pinned);
    if (saved.writable) (*node)->track_pages();
    const auto handle = std::make_shared<Handle>(*node, saved.writable, saved.user);
    handle->losses_before = saved.losses_before;
    handle->made_the_file = saved.made_the_file;
    add(handle, HandleId{number});
    for (const auto& transfer : saved.transfers) handle->start(std::make_shared<Transfer>(transfer));
  }
}

Files::~Files() = default;

HandleId Files::add(const std::shared_ptr<Handle>& handle, std::optional<HandleId> restored) {
  handle->slot = handover::Slot(store_);
  if (restored) handles_.restore(*restored, handle);
  handle->id = restored ? *restored : handles_.add(handle);
  save(*handle);
  return handle->id;
}

void Files::save(Handle& handle) {
  handover::SavedFile saved{raw(handle.node->id()), handle.writable, handle.losses_before, handle.user.value_or(0),
                            handle.made_the_file};
  for (const ops::Action action : kActions) {
    if (const Transfer* transfer = handle.started(action)) saved.transfers.push_back(transfer->saved());
  }
  handover::save(handle.slot, raw(handle.id), saved);
}

Result<OpenedFile> Files::open(NodeId id, OpenOptions opening) {
  SW_ASSIGN(const auto node, tree_.nodes().node(id));
  const auto handle = std::make_shared<Handle>(node, opening.writable, opening.user);
  // Before the check, so that an unlink here either sees that the file is open or makes the check fail.
  node->add_opener(opening.writable);
  if (opening.writable && opening.mappable) node->track_pages();
  const HandleId number = add(handle);
  auto opened = [&]() -> Result<OpenedFile> {
    if (node->being_filled()) SW_TRY(lock_interruptibly(node->write_mutex()));
    const bool small_and_unread = !opening.writable && node->size() <= FileAhead::kSmallFile && node->mark_read();
    SW_TRY(opening.writable ? check_for_writing(*node) : check_for_reading(*node, small_and_unread));
    SW_ASSIGN(const auto view, view_of(*node, {}));
    tree_.make_room();
    if (!view.kernel_pages_current) tree_.settle_kernel(*node);
    if (view.size != view.kernel_size && opening.repeatable) return fail(Errc::kStale, "the file's size has changed");
    node->assume_kernel_size();
    handle->opened_in = view.epoch;
    const bool fill = small_and_unread && opening.through_pages && view.kernel_pages_current;
    return OpenedFile{number, fill ? fill_pages(*handle, view) : view.kernel_pages_current};
  }();
  if (!opened) close(number);
  return opened;
}

Status Files::check_for_writing(Node& node) {
  SW_TRY(tree_.check_at_open(node));
  if (const auto known = node.metadata(); WriteOnce::may_apply_to(*known)) {
    SW_ASSIGN(const auto place, tree_.nodes().place(node.id()));
    SW_TRY(write_once_.check(place.path, *known));
  }
  return committer_.store_identity(node);
}

Status Files::check_for_reading(Node& node, bool small_and_unread) {
  if (small_and_unread) file_ahead_.on_open(node);
  if (!tree_.must_check_at_open(node)) return {};
  // Such a file is nearly always opened to be read, and nearly always unchanged, so its fetch need not wait.
  if (const auto view = small_and_unread ? node.view({}, data_.transport, data_.cache) : std::nullopt) {
    view->reader->prefetch();
  }
  return tree_.check_at_open(node);
}

// Saves the kernel a read, and the question about the atime that follows one. False if it must not keep its pages.
bool Files::fill_pages(Handle& handle, const Node::View& view) {
  Node& node = *handle.node;
  ReadReply bytes;
  if (view.size == 0 || view.size > kLargestFill || !view.reader->is_at_hand()) return true;
  // A truncate must not come between, since filling lengthens a file.
  const std::unique_lock lock(node.write_mutex(), std::try_to_lock);
  const auto current = lock ? node.view({}, data_.transport, data_.cache) : std::nullopt;
  if (!current || current->reader != view.reader || !node.begin_filling(view.epoch)) return true;
  if (const meters::MovedScope moved; view.reader->read({0, view.size}, bytes)) {
    kernel_.fill_pages(node.id(), bytes.pieces());
    Transfer& transfer = transfer_of(handle, ops::Action::kRead);
    transfer.credit(moved.total());
    transfer.succeeded({0, view.size}, clock_.now());
  }
  return node.end_filling(view.epoch);
}

Result<CreatedFile> Files::create(const Name& name, const Creation& creation, OpenOptions opening, IfExists if_exists) {
  for (int attempts = 1;; ++attempts) {
    auto created = create_new(name, creation, opening);
    if (!created.failed_with(Errc::kExists) || if_exists == IfExists::kFail) return created;
    if (opening.repeatable || attempts == kMaxCreateAttempts) return Error{Errc::kStale, created.error().message};
    auto opened = open_existing(name, creation, opening, if_exists == IfExists::kTruncate);
    if (opened.failed_with(Errc::kExists)) return Error{Errc::kStale, opened.error().message};
    if (!opened.failed_with(Errc::kNotFound) && !opened.failed_with(Errc::kStale)) return opened;
  }
}

Result<CreatedFile> Files::open_existing(const Name& name, const Creation& creation, OpenOptions opening,
                                         bool truncate) {
  SW_ASSIGN(const auto directory, tree_.nodes().node(name.parent));
  SW_ASSIGN(const Attributes found, tree_.lookup(name.parent, name.text));
  const Error unsure{Errc::kExists, "the name is taken"};
  auto result = [&]() -> Result<CreatedFile> {
    if (!surely_may_open(found, *directory->metadata(), creation)) return unsure;
    // Before a truncate, it would check that no program runs from the file, and remove the file's capabilities.
    SW_ASSIGN(const auto node, tree_.nodes().node(found.node));
    if (truncate && (node->is_open() || node->metadata()->xattrs.contains("security.capability"))) return unsure;
    SW_ASSIGN(const OpenedFile opened, open(found.node, opening));
    const auto attributes =
        truncate ? committer_.change(found.node, {.content = {.new_size = 0}}) : tree_.attributes(found.node);
    if (!attributes) close(opened.handle);
    SW_TRY(attributes);
    return CreatedFile{*attributes, {opened.handle, opened.keep_pages && !truncate}};
  }();
  if (!result) tree_.forget(found.node, 1);
  return result;
}

Result<CreatedFile> Files::create_new(const Name& name, const Creation& creation, OpenOptions opening) {
  SW_ASSIGN(const Attributes attributes, names_.create(name, creation));
  SW_ASSIGN(const auto node, tree_.nodes().node(attributes.node));
  const auto handle = std::make_shared<Handle>(node, opening.writable, opening.user);
  handle->made_the_file = true;
  node->add_opener(opening.writable);
  if (opening.writable && opening.mappable) node->track_pages();
  return CreatedFile{attributes, {add(handle), true}};
}

Result<ReadReply> Files::read(HandleId id, ByteRange range, ReadDestination destination) {
  SW_ASSIGN(const auto handle, handles_.find(id));
  // Only now is it certain that the kernel has acted on the reply to open.
  handle->node->kernel_dropped_pages(handle->opened_in);
  Transfer& transfer = transfer_of(*handle, ops::Action::kRead);
  const meters::MovedScope moved;
  auto reply = read_current(*handle, range, destination);
  if (reply && reply->size() < range.length && destination == ReadDestination::kPageCache &&
      !handle->node->admit_short_read(clock_.now())) {
    reply = fail(Errc::kStale, "another client has shortened the file during the read");
    static_cast<void>(interruptible_sleep(kInvalidationTime));
  }
  transfer.credit(moved.total());
  if (reply) {
    transfer.succeeded({range.offset, reply->size()}, clock_.now());
  } else {
    transfer.failed(range.offset, as_recorded(reply.error(), handle->user.has_value()));
  }
  if (reply || reply.failed_with(Errc::kInterrupted) || reply.failed_with(Errc::kStale)) return reply;

  const auto place = tree_.nodes().place(handle->node->id());
  const Errc code = reply.failed_with(Errc::kDenied) ? Errc::kDenied : Errc::kIo;
  return fail(code, "cannot read {} at offset {}: {}", place ? place->path.str() : "a removed file", range.offset,
              reply.error().message);
}

Result<ReadReply> Files::read_current(Handle& handle, ByteRange range, ReadDestination destination) {
  Node& node = *handle.node;
  for (int version = 0; version < kMostVersionsPerRead; ++version) {
    SW_ASSIGN(const auto view, local_view_of(node, range, destination));
    // The kernel fills a short read with zeros, and may hand those out if it takes the file to be longer.
    if (range.end() > view.size && view.kernel_size > view.size && view.epoch != handle.opened_in) break;

    auto reply = read_view(view, range.intersect({0, view.size}));
    if (!reply.failed_with(Errc::kNotFound) && !reply.failed_with(Errc::kCorrupt)) return reply;

    // The needle may have been freed because the file has changed.
    SW_TRY(tree_.revalidate(node));
    SW_ASSIGN(const auto later, view_of(node, {}));
    if (later.reader != view.reader) continue;
    const bool freed_by_upload = reply.failed_with(Errc::kNotFound) && !node.metadata()->hard_link_id.empty();
    return freed_by_upload ? read_freed(handle, view, range.intersect({0, view.size})) : std::move(reply);
  }
  return fail(Errc::kStale, "another client changed the file during the read");
}

// An upload over one name of a hard-linked file makes the filer free the needles of all. They stay in their volumes
// until those are vacuumed, and the filer itself goes on serving them.
Result<ReadReply> Files::read_freed(Handle& handle, Node::View view, ByteRange range) {
  Content content = view.reader->content();
  for (Chunk& chunk : content.chunks) chunk.even_if_freed = true;
  view.reader = std::make_shared<FileReader>(std::move(content), data_.transport, data_.cache);
  SW_ASSIGN(ReadReply reply, read_view(view, range, true));
  reply.flatten();  // the reader goes with the view
  if (!handle.warned_of_freed_data.exchange(true)) {
    log::warning(
        "the filer has freed the data of {}, as it does when another of its hard links is uploaded over; "
        "replace it with a copy before its volumes are vacuumed",
        transfer_of(handle, ops::Action::kRead).path());
  }
  return reply;
}

Result<ReadReply> Files::read_view(const Node::View& view, ByteRange range, bool whole_needles) {
  ReadReply reply;
  const auto read_committed = [&](ByteRange part) {
    return whole_needles ? view.reader->read_checked(part, reply) : view.reader->read(part, reply);
  };
  if (view.patches.empty()) {
    SW_TRY(read_committed(range));
    return reply;
  }
  IntervalMap<const FileWriter::Patch*> top;
  for (const FileWriter::Patch& patch : view.patches) top.assign(patch.range, &patch);
  std::vector<decltype(top)::Piece> pieces;
  top.for_each(range, [&](const auto& piece) { return pieces.push_back(piece), true; });

  std::uint64_t at = range.offset;
  for (const auto& [part, patch, skip] : pieces) {
    SW_TRY(read_committed(ByteRange::between(at, part.offset)));
    if (patch->chunk) {
      FileReader uploaded(Content{.chunks = {*patch->chunk}}, data_.transport, data_.cache);
      SW_TRY(uploaded.read(part, reply));
    } else if (patch->bytes.empty()) {
      return fail(Errc::kIo, "what was written there could not be stored");
    } else {
      reply.append(as_bytes(patch->bytes).subspan(skip, part.length), nullptr);
    }
    at = part.end();
  }
  SW_TRY(read_committed(ByteRange::between(at, range.end())));
  reply.flatten();  // the patches go with the view
  return reply;
}

Status Files::write(HandleId id, std::uint64_t offset, Bytes bytes, WriteKind kind) {
  SW_ASSIGN(const auto handle, handles_.find(id));
  Transfer& transfer = transfer_of(*handle, ops::Action::kWrite);
  Status written = write_to(*handle, offset, bytes, kind);
  if (written) {
    transfer.succeeded({offset, bytes.size()}, clock_.now());
  } else {
    transfer.failed(offset, as_recorded(written.error(), handle->user.has_value()));
  }
  return written;
}

Status Files::write_to(Handle& handle, std::uint64_t offset, Bytes bytes, WriteKind kind) {
  Node& node = *handle.node;
  SW_TRY(space_.check_quota());
  SW_ASSIGN(const auto lock, lock_interruptibly(node.write_mutex()));
  SW_TRY(check_losses(handle));

  // Appends are placed at the commit, which they can't be among other writes.
  const bool append = kind == WriteKind::kAppend;
  Node::Pending pending = node.pending();
  if (pending.writer && pending.appended_at.has_value() != append) {
    SW_TRY(committer_.flush(node));
    pending = {};
  }
  if (!pending.writer) {
    SW_ASSIGN(pending.writer, start_writing(handle));
    if (append) pending.appended_at = node.size();
  }
  const std::uint64_t place = append ? std::max(*pending.appended_at, pending.writer->end()) : offset;
  if (std::max(place, offset) + bytes.size() > kLargestWritableFile) return file_too_large();
  if (kind != WriteKind::kMappedPages) node.pin_mtime(false);
  if (!node.mtime_pinned()) {
    pending.modify(Timestamp::of(clock_.wall_time()), *node.metadata());
  }
  node.set_pending(pending, 0);
  committer_.schedule(handle.node);

  Status written = kind == WriteKind::kMappedPages
                       ? pending.writer->write_mapped(place, bytes, node.page_bases({place, bytes.size()}))
                       : pending.writer->write(place, bytes);
  if (written) node.set_pending(pending, offset + bytes.size());
  if (place != offset || !written) tree_.drop_wrong_pages(node);
  if (written.failed_with(Errc::kInterrupted)) return written;
  // After a failed upload, this is what turns it into a loss.
  if (!written || pending.writer->chunk_count() >= kMostPendingChunks) SW_TRY(committer_.flush(node));
  return written;
}

Result<std::shared_ptr<FileWriter>> Files::start_writing(Handle& handle) {
  const Node& node = *handle.node;
  const std::shared_ptr<Transfer> transfer = handle.shared(ops::Action::kWrite);
  // The path only chooses where the data goes. News of another client's rename may still be on its way.
  RenameWait wait(tree_.freshness(), clock_);
  while (true) {
    const auto place = tree_.nodes().place(node.id());
    if (place)
      return std::make_shared<FileWriter>(data_.write_back, UploadTarget{place->path, node.metadata()->ttl},
                                          std::shared_ptr<ops::Counter>(transfer, &transfer->by_http()));
    SW_TRY(node.is_gone() ? place.error() : wait.after(place.error()));
  }
}

Status Files::flush(HandleId id) {
  SW_ASSIGN(const auto handle, handles_.find(id));
  Node& node = *handle->node;
  SW_ASSIGN(const auto lock, lock_interruptibly(node.write_mutex()));
  if (Status flushed = committer_.flush(node); flushed.failed_with(Errc::kInterrupted)) return flushed;
  // A loss from before this handle, which nobody has been told of, is reported once.
  if (const LostWrites lost = node.lost_writes(); lost.state() == LostWrites::State::kUnreported) {
    node.mark_loss_reported();
    return lost.cause();
  }
  return check_losses(*handle);
}

Status Files::flush_if_writable(HandleId id) {
  SW_ASSIGN(const auto handle, handles_.find(id));
  return handle->writable ? flush(id) : Status();
}

// Any process that shares the descriptor flushes when it closes, and could otherwise swallow the error.
Status Files::check_losses(Handle& handle) {
  const LostWrites lost = handle.node->lost_writes();
  if (!handle.writable || lost.count() == handle.losses_before) return {};
  handle.node->mark_loss_reported();
  return lost.cause();
}

Result<std::uint64_t> Files::seek(HandleId id, std::uint64_t offset, SeekTarget sought) {
  SW_ASSIGN(const auto handle, handles_.find(id));
  Node& node = *handle->node;
  SW_ASSIGN(const auto lock, lock_interruptibly(node.write_mutex()));
  SW_TRY(committer_.flush(node));
  SW_ASSIGN(const auto view, local_view_of(node, {}));
  SW_ASSIGN(const auto map, view.reader->chunk_map());
  const Error past_the_end{Errc::kNoSuchOffset, "nothing follows"};
  if (offset >= view.size) return past_the_end;

  const std::uint64_t inline_end = view.reader->content().inline_bytes.size();
  if (sought == SeekTarget::kData && offset < inline_end) return offset;
  for (std::uint64_t at = std::max(offset, inline_end);;) {
    const auto next = map->extents(ByteRange::between(at, view.size), 1);
    if (sought == SeekTarget::kData) return next.empty() ? Result<std::uint64_t>(past_the_end) : next[0].range.offset;
    if (next.empty() || next[0].range.offset > at) return at;
    at = next[0].range.end();
  }
}

void Files::closing(HandleId id) {
  if (const auto handle = handles_.find(id)) (*handle)->slot.clear();
}

bool Files::close(HandleId id) {
  const auto handle = handles_.remove(id);
  if (!handle) return false;
  const std::uint64_t losses = handle->node->lost_writes().count();
  const Status finished = finish_with(*handle);
  if (Transfer* const writing = handle->started(ops::Action::kWrite); writing != nullptr && !finished) {
    writing->failed(0, finished.error());
  }
  end_transfers(*handle, {});
  return handle->node->lost_writes().count() != losses;
}

// Fails if its writes are not all stored.
Status Files::finish_with(Handle& handle) {
  Node& node = *handle.node;
  node.kernel_dropped_pages(handle.opened_in);
  const bool last = node.remove_opener(handle.writable);
  if (!handle.writable && !last) return {};
  // An unlink that is under way has seen the file open, and holds this until it has hidden it.
  const auto lock = lock_interruptibly(node.write_mutex());
  if (!lock) return handle.writable ? lock.error() : Status();
  // Mapped pages can arrive after the last flush. A failure stays with the node.
  Status flushed = handle.writable ? committer_.flush(node) : Status();
  hidden_.release(node);
  return flushed;
}

Transfer& Files::transfer_of(Handle& handle, ops::Action action) {
  if (Transfer* transfer = handle.started(action)) return *transfer;
  auto place = tree_.nodes().place(handle.node->id());
  return handle.start(std::make_shared<Transfer>(action, place ? std::move(place->path) : FilerPath(), clock_.now()));
}

void Files::end_transfers(Handle& handle, const Status& outcome) {
  const Node& node = *handle.node;
  for (const ops::Action action : kActions) {
    Transfer* const transfer = handle.started(action);
    if (transfer == nullptr) continue;
    const bool writes = action == ops::Action::kWrite;
    if (!outcome) transfer->failed(0, outcome.error());
    if (writes && node.lost_writes().count() != handle.losses_before) transfer->failed(0, node.lost_writes().cause());
    const Instant end = handle.user || writes ? clock_.now() : transfer->last_activity();
    reporter_.ended(raw(handle.id), *transfer, handle.user, end);
  }
  // A file that stays empty has no commit but its creation.
  if (!handle.made_the_file || handle.started(ops::Action::kWrite) != nullptr || node.size() > 0) return;
  if (const auto place = tree_.nodes().place(node.id()); place && !is_hidden_name(place->path.name())) {
    reporter_.committed(place->path, 0, node.metadata()->uid);
  }
}

void Files::end_transfers(const Status& outcome) {
  handles_.for_each([&](Handle& handle) { end_transfers(handle, outcome); });
}

void Files::save_transfers() {
  handles_.for_each([&](Handle& handle) { save(handle); });
}

std::vector<FileActivity> Files::active_since(Instant then) const {
  std::vector<FileActivity> all = reporter_.lately_ended();
  std::erase_if(all, [&](const FileActivity& ended) { return ended.last < then; });
  handles_.for_each([&](const Handle& handle) {
    for (const ops::Action action : kActions) {
      const Transfer* const transfer = handle.started(action);
      if (transfer == nullptr || transfer->last_activity() < then) continue;
      all.push_back({raw(handle.id), action, transfer->path().str(), transfer->bytes(), transfer->last_activity()});
    }
  });
  return all;
}

std::vector<std::shared_ptr<Node>> Files::open_nodes(bool only_writable) const {
  std::vector<std::shared_ptr<Node>> nodes;
  handles_.for_each([&](const Handle& handle) {
    if (handle.writable || !only_writable) nodes.push_back(handle.node);
  });
  std::ranges::sort(nodes, {}, &Node::id);
  nodes.erase(std::unique(nodes.begin(), nodes.end()), nodes.end());
  return nodes;
}

Result<Node::View> Files::view_of(Node& node, ByteRange range, ReadDestination destination) {
  while (true) {
    if (auto view = node.view(range, data_.transport, data_.cache, destination)) return *std::move(view);
    SW_TRY(tree_.revalidate(node));
  }
}

Result<Node::View> Files::local_view_of(Node& node, ByteRange range, ReadDestination destination) {
  SW_ASSIGN(auto view, view_of(node, range, destination));
  if (!view.reader->content().remote_only) return view;
  SW_ASSIGN(const auto place, tree_.nodes().place(node.id()));
  SW_TRY(filer_.fetch_remote(place.path));
  SW_TRY(tree_.revalidate(node));
  return view_of(node, range, destination);
}

}  // namespace sw
