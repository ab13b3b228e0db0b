#include "daemon/vfs/files.h"

#include <algorithm>

#include "common/base/interrupt.h"
#include "common/base/mutex.h"
#include "common/telemetry/moved.h"
#include "daemon/vfs/access.h"
#include "daemon/vfs/file_handle.h"
#include "daemon/vfs/rename_wait.h"

namespace sw {
namespace {

// Of one write that the kernel sends in several requests.
constexpr Duration kBetweenParts = std::chrono::milliseconds(50);

// Bounds the memory for a file's uncommitted chunks, and the size of the update.
constexpr std::size_t kMaxPendingChunks = 65536;

// Up to this size, a file that is at hand goes into the page cache as it is opened.
constexpr std::uint64_t kMaxFillSize = 256 * kKiB;

// What passes for a repeat may be a new call, which the kernel has let through by a mode or owner that is out of date.
bool may_have_lost_access(const Node& node, const OpenOptions& opening) {
  if (opening.user.value_or(0) == 0 || !node.has_unreported_access_change()) return false;
  const auto file = node.metadata();
  return !mode_surely_allows(*file, {.is_owner = file->uid == opening.user, .writes = opening.writable});
}

}  // namespace

Files::Files(Tree& tree, Filer& filer, HiddenFiles& hidden, Committer& committer, Space& space, WriteOnce& write_once,
             KernelCache& kernel, const Clock& clock, Reporter& reporter, ContentEditor::Tools data, Names& names,
             const handover::RestoredState& restored_state)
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
      store_(restored_state.store),
      file_ahead_(tree.nodes(), data.cache),
      handles_(restored_state.numbers_from()) {
  for (const auto& [number, saved] : restored_state.saved.files) {
    const auto node = tree_.nodes().node(NodeId{saved.node()});
    if (!node) continue;
    const bool pinned = (*node)->mtime_pinned();
    (*node)->add_opener(saved.writable());
    (*node)->pin_mtime(pinned);
    if (saved.writable()) (*node)->track_pages();
    const auto handle = std::make_shared<Handle>(*node, saved.writable(), saved.user());
    handle->losses_before = saved.losses_before();
    handle->made_the_file = saved.made_the_file();
    add(handle, HandleId{number});
    for (const auto& transfer : saved.transfers()) handle->start(std::make_shared<Transfer>(transfer));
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
  handover::SavedFile saved;
  saved.set_node(raw(handle.node->id()));
  saved.set_writable(handle.writable);
  saved.set_losses_before(handle.losses_before);
  saved.set_user(handle.user.value_or(0));
  saved.set_made_the_file(handle.made_the_file);
  for (const telemetry::Action action : kActions) {
    if (const Transfer* transfer = handle.started(action)) *saved.add_transfers() = transfer->saved();
  }
  handover::save(handle.slot, raw(handle.id), saved);
}

Result<OpenedFile> Files::open(NodeId id, OpenOptions opening) {
  SW_ASSIGN(const auto node, tree_.nodes().node(id));
  const auto handle = std::make_shared<Handle>(node, opening.writable, opening.user);
  if (!opening.repeatable) node->note_repeated_open();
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
    if (!view.kernel_pages_current) tree_.await_kernel_invalidation(*node);
    if (opening.repeatable || may_have_lost_access(*node, opening)) SW_TRY(check_kernel_attributes(*node, view));
    handle->opened_at = clock_.now();
    handle->invalidates_pages = !view.kernel_pages_current;
    if (handle->invalidates_pages) node->expect_page_invalidation(handle->opened_at);
    handle->opened_in = view.epoch;
    const bool fill = small_and_unread && opening.through_pages && view.kernel_pages_current;
    return OpenedFile{number, fill ? fill_pages(*handle, view) : view.kernel_pages_current};
  }();
  if (!opened) close(number);
  return opened;
}

// The reply to an open has no attributes, so the kernel is sent back to look the name up.
Status Files::check_kernel_attributes(Node& node, const Node::View& view) {
  if (node.kernel_surely_has(view.size, clock_.now()) && !node.has_unreported_access_change()) {
    return {};
  }
  if (tree_.await_page_invalidations(node)) {
    node.expect_repeated_open(view.size, clock_.now());
    SW_TRY(await_invalidations(node));
  }
  return fail(Errc::kStale, "the file's size, mode or owner has changed");
}

// One that takes longer is waiting for a page, and has made the kernel ignore what it will.
Status Files::await_invalidations(const Node& node) {
  const Instant give_up = clock_.now() + KernelSize::kMaxTransitTime;
  while (node.replies_may_cross(clock_.now()) && clock_.now() < give_up) SW_TRY(interruptible_sleep(KernelSize::kPoll));
  return {};
}

// Only a request through the handle shows that the kernel has acted on the reply to its open.
void Files::note_first_use(Handle& handle) {
  handle.node->kernel_dropped_pages(handle.opened_in);
  if (handle.invalidates_pages && handle.invalidates_pages.exchange(false)) {
    handle.node->confirm_page_invalidation(handle.opened_at, clock_.now());
  }
}

// The kernel repeats no call twice. If the repeat's lookup found the file, another host's rename or removal ran at the
// same time as the call, and may as well have come just after it.
Status Files::check_at_open(Node& node) {
  const bool found_by_this_call = WalkScope::is_confirmed_repeat();
  const Status checked = tree_.check_at_open(node);
  return checked.failed_with(Errc::kStale) && found_by_this_call && !node.removed() ? Status() : checked;
}

Status Files::check_for_writing(Node& node) {
  SW_TRY(tree_.confirm_directory_of(node.id()));
  SW_TRY(check_at_open(node));
  if (const auto location = tree_.nodes().location(node.id())) SW_TRY(filer_.check_writable(location->path));
  if (const auto known = node.metadata(); WriteOnce::may_apply_to(*known)) {
    SW_ASSIGN(const auto location, tree_.nodes().location(node.id()));
    SW_TRY(write_once_.check(location.path, *known));
  }
  return committer_.store_identity(node);
}

Status Files::check_for_reading(Node& node, bool small_and_unread) {
  if (small_and_unread) file_ahead_.on_open(node);
  if (!tree_.must_check_at_open(node)) return {};
  // Such a file is nearly always opened to be read, and nearly always unchanged, so its fetch need not wait.
  if (const auto view = small_and_unread ? node.view({}, data_.fetcher, data_.cache, clock_.now()) : std::nullopt) {
    view->reader->prefetch();
  }
  return check_at_open(node);
}

// Saves the kernel a read, and the question about the atime that follows one. False if it must not keep its pages.
bool Files::fill_pages(Handle& handle, const Node::View& view) {
  Node& node = *handle.node;
  ReadReply bytes;
  if (view.size == 0 || view.size > kMaxFillSize || !view.reader->is_at_hand()) return true;
  // A truncate must not come between, since filling lengthens a file.
  const std::unique_lock lock(node.write_mutex(), std::try_to_lock);
  const auto current = lock ? node.view({}, data_.fetcher, data_.cache, clock_.now()) : std::nullopt;
  if (!current || current->reader != view.reader || !node.begin_filling(view.epoch)) return true;
  if (const telemetry::MovedScope moved; view.reader->read({0, view.size}, bytes)) {
    kernel_.fill_pages(node.id(), bytes.pieces());
    Transfer& transfer = transfer_of(handle, telemetry::Action::kRead);
    transfer.credit(moved.total());
    transfer.succeeded({0, view.size}, clock_.now());
  }
  return node.end_filling(view.epoch);
}

Result<std::size_t> Files::write(HandleId id, std::uint64_t offset, Bytes bytes, WriteKind kind) {
  SW_ASSIGN(const auto handle, handles_.find(id));
  Transfer& transfer = transfer_of(*handle, telemetry::Action::kWrite);
  note_first_use(*handle);
  const Instant arrived_at = clock_.now();
  auto written = write_to(*handle, offset, bytes, kind);
  if (kind != WriteKind::kMappedPages) {
    const auto [refilled, timeout] = handle->node->refilled_part_of({offset, bytes.size()}, arrived_at);
    if (!refilled.empty()) kernel_.invalidate_written_pages(handle->node->id(), refilled, timeout);
    handle->node->note_write(offset + (written ? *written : bytes.size()), clock_.now());
  }
  if (written) {
    transfer.succeeded({offset, *written}, clock_.now());
  } else {
    transfer.failed(offset, handle->as_recorded(written.error()));
  }
  return written;
}

Result<std::size_t> Files::write_to(Handle& handle, std::uint64_t offset, Bytes bytes, WriteKind kind) {
  Node& node = *handle.node;
  SW_TRY(space_.check_quota());
  SW_ASSIGN(const auto lock, lock_interruptibly(node.write_mutex()));
  SW_TRY(check_losses(handle));

  // Appends are placed at the commit, which they can't be among other writes. Until then they are kept at the kernel's
  // offsets, in one run.
  const bool append = kind == WriteKind::kAppend;
  Node::Pending pending = node.pending();
  if (pending.writer && (pending.appended_at.has_value() != append || (append && pending.writer->end() != offset))) {
    SW_TRY(committer_.flush(node));
    pending = {};
  }
  if (!pending.writer) {
    SW_ASSIGN(pending.writer, start_writing(handle));
    if (append) pending.appended_at = offset;
  }
  if (append) handle.has_appended = true;
  const bool may_go_on = append && (offset + bytes.size()) % kMinPageSize == 0;
  pending.append_may_go_on_until = may_go_on ? clock_.now() + kBetweenParts : Instant();
  if (std::max(append ? node.size() : 0, offset) + bytes.size() > kMaxWritableFileSize) return file_too_large();
  if (kind != WriteKind::kMappedPages) node.pin_mtime(false);
  if (!node.mtime_pinned()) {
    pending.modify(Timestamp::of(clock_.wall_time()), *node.metadata());
  }
  node.set_pending(pending, 0);
  committer_.schedule(handle.node);

  auto written = kind == WriteKind::kMappedPages
                     ? pending.writer->write_mapped(offset, bytes, node.page_bases({offset, bytes.size()}))
                     : pending.writer->write(offset, bytes);
  if (written) node.set_pending(pending, offset + *written);
  if (!written || *written < bytes.size() || (append && node.appends_displaced())) tree_.invalidate_wrong_pages(node);
  if (written.failed_with(Errc::kInterrupted)) return written;
  // After a failed upload, this is what turns it into a loss.
  const bool must_commit = !written || pending.writer->chunk_count() >= kMaxPendingChunks;
  const Status flushed = must_commit ? committer_.flush(node) : Status();
  // The bytes have been taken, and a caller that got EINTR would write them again.
  return flushed || flushed.failed_with(Errc::kInterrupted) ? written : flushed.error();
}

Result<std::shared_ptr<FileWriter>> Files::start_writing(Handle& handle) {
  const Node& node = *handle.node;
  const std::shared_ptr<Transfer> transfer = handle.shared(telemetry::Action::kWrite);
  // The path only chooses where the data goes. News of another client's rename may still be on its way.
  RenameWait wait(tree_.freshness(), clock_);
  while (true) {
    const auto location = tree_.nodes().location(node.id());
    if (location)
      return std::make_shared<FileWriter>(data_.write_back,
                                          UploadTarget{node.placement().value_or(location->path), node.metadata()->ttl},
                                          std::shared_ptr<telemetry::Counter>(transfer, &transfer->by_http()));
    SW_TRY(node.is_gone() ? location.error() : wait.after(location.error()));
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

void Files::closing(HandleId id) {
  if (const auto handle = handles_.find(id)) (*handle)->slot.clear();
}

bool Files::close(HandleId id) {
  const auto handle = handles_.remove(id);
  if (!handle) return false;
  const std::uint64_t losses = handle->node->lost_writes().count();
  const Status finished = finish_with(*handle);
  if (Transfer* const writing = handle->started(telemetry::Action::kWrite); writing != nullptr && !finished) {
    writing->failed(0, finished.error());
  }
  end_transfers(*handle, {});
  return handle->node->lost_writes().count() != losses;
}

// Fails if its writes are not all stored.
Status Files::finish_with(Handle& handle) {
  Node& node = *handle.node;
  note_first_use(handle);
  node.note_close(handle.id);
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

Transfer& Files::transfer_of(Handle& handle, telemetry::Action action) {
  if (Transfer* transfer = handle.started(action)) return *transfer;
  auto location = tree_.nodes().location(handle.node->id());
  return handle.start(
      std::make_shared<Transfer>(action, location ? std::move(location->path) : FilerPath(), clock_.now()));
}

void Files::end_transfers(Handle& handle, const Status& outcome) {
  const Node& node = *handle.node;
  for (const telemetry::Action action : kActions) {
    Transfer* const transfer = handle.started(action);
    if (transfer == nullptr) continue;
    const bool writes = action == telemetry::Action::kWrite;
    if (!outcome) transfer->failed(0, outcome.error());
    if (writes && node.lost_writes().count() != handle.losses_before) transfer->failed(0, node.lost_writes().cause());
    const Instant end = handle.user || writes ? clock_.now() : transfer->last_activity();
    reporter_.ended(raw(handle.id), *transfer, handle.user, end);
  }
  // A file that stays empty has no commit but its creation.
  if (!handle.made_the_file || handle.started(telemetry::Action::kWrite) != nullptr || node.size() > 0) return;
  if (const auto location = tree_.nodes().location(node.id()); location && !is_hidden_name(location->path.name())) {
    reporter_.committed(location->path, 0, node.metadata()->uid);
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
    for (const telemetry::Action action : kActions) {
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

}  // namespace sw
