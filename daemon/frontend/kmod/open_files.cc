#include "daemon/frontend/kmod/open_files.h"

#include <ranges>

#include "common/base/interrupt.h"

namespace sw::kmod {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kMaxReaders = 1024;

// How long an idle file stays open: any file; one that has been read since its removal, and so has a descriptor; and
// one that is being written, in case its release has gone astray.
constexpr Duration kShortLinger = 10s;
constexpr Duration kLongLinger = 10min;
constexpr Duration kWriterLinger = 24h;

// When a name has been reused while its former file is still being written, only the offset tells the writers apart.
Result<InodePtr> addressee(const Paths::Suspects& suspects, std::string_view path, std::uint64_t offset) {
  const InodePtr& newest = suspects.front();
  for (const InodePtr& earlier : suspects | std::views::drop(1)) {
    const Inode::Writer old = earlier->writer();
    if (old.path != path || !old.end) continue;
    const std::uint64_t size = newest->node().size();
    // The close that we took for this writer's may have been another's.
    const bool strays = !old.open && old.in_sequence && old.end == offset && offset > size;
    if (strays || (old.open && !old.in_sequence))
      return fail(Errc::kStale, "two files are being written under one name");

    const Inode::Writer current = newest->writer();
    const bool fits_newest = current.end == offset || offset == size;
    if (old.open && old.end == offset && (!fits_newest || old.last_seen > current.last_seen)) return earlier;
  }
  return newest;
}

}  // namespace

class OpenFiles::Handle {
 public:
  Handle(Vfs& vfs, HandleId id) : vfs_(vfs), id_(id) {}
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() { vfs_.close(id_); }

  HandleId id() const { return id_; }

 private:
  Vfs& vfs_;
  const HandleId id_;
};

struct OpenFiles::File {
  explicit File(InodePtr of) : inode(std::move(of)) {}

  const InodePtr inode;

  // Under the table's mutex.
  std::shared_ptr<Handle> reader;
  LruList<File*>::Position position;  // among the readers
  Instant used_at;
  bool proven_open = false;

  std::timed_mutex opening;  // so that reads that come together ask the filer once
  Instant checked_at;        // under that

  // Under `turn`; `writer` changes only with the table's mutex too.
  std::timed_mutex turn;
  std::shared_ptr<Handle> writer;
  bool marked = false;
  bool failure_reported = false;
  std::uint64_t losses_before = 0;
};

OpenFiles::OpenFiles(Vfs& vfs, DirtyMarks& marks, Pusher& pusher)
    : vfs_(vfs), marks_(marks), pusher_(pusher), timer_(std::in_place, "module-files", 500ms, [this] { tidy(); }) {}

OpenFiles::~OpenFiles() = default;

Result<ReadReply> OpenFiles::read(const Paths::Suspects& suspects, ByteRange range) {
  const InodePtr& inode = suspects.front();
  const auto stopped_here = [&](const InodePtr& earlier) {
    return earlier->expects_read_at(range.offset, vfs_.clock().now());
  };
  if (range.offset > inode->read_end() && std::ranges::any_of(suspects, stopped_here)) {
    return fail(Errc::kStale, "the file was replaced while it was being read");
  }
  inode->read_to(range.end());
  SW_ASSIGN(const auto handle, reader(inode));
  while (true) {
    SW_ASSIGN(ReadReply data, vfs_.read(handle->id(), range));
    if (data.size() == range.length) return data;
    const std::uint64_t size =
        data.size() > 0 ? range.offset + data.size() : std::min(range.offset, inode->node().size());
    // The descriptor may also be of a longer file that had the name before.
    const auto explains = [&](const InodePtr& suspect) { return suspect->explains_overread(range, size); };
    const bool padded = inode->thinks_longer_than(size) || std::ranges::any_of(suspects, explains);
    // It has grown since, which can't go on past the end of the range.
    if (inode->node().size() > size) continue;
    if (padded) return fail(Errc::kStale, "the file has shrunk or been replaced");
    return data;
  }
}

Status OpenFiles::write(const Paths::Suspects& suspects, std::string_view path, std::uint64_t offset, Bytes bytes) {
  SW_ASSIGN(const InodePtr inode, addressee(suspects, path, offset));
  SW_TRY(marks_.check(inode->node(), path));
  const FilePtr file = use(inode);
  SW_ASSIGN(const auto turn, lock_interruptibly(file->turn));
  if (!file->writer) {
    file->losses_before = inode->node().losses();
    SW_ASSIGN(auto writer, open(inode, true));
    const MutexLock lock(mutex_);
    file->writer = std::move(writer);
  }
  inode->writer_seen(path, vfs_.clock().now());
  if (!file->marked) SW_TRY(marks_.mark(inode->node(), path));
  file->marked = true;
  SW_ASSIGN(const std::size_t count, vfs_.write(file->writer->id(), offset, bytes, WriteKind::kAtOffset));
  inode->wrote({offset, count});
  // The module's reply has no count. It names its offset, so a repeat writes the same place.
  return count == bytes.size() ? Status() : interrupted_error();
}

Status OpenFiles::flush(const Paths::Suspects& suspects, std::string_view path) {
  Status status = marks_.check(suspects.front()->node(), path);
  const std::vector<FilePtr> writers = writers_among(suspects, path);
  for (const FilePtr& file : writers) {
    SW_ASSIGN(const auto turn, lock_interruptibly(file->turn));
    const Status flushed = flush(*file);
    if (flushed) continue;
    // The caller is most likely the last to have written, but no failure may go untold.
    if (file == writers.front() || !file->failure_reported) status = flushed;
    file->failure_reported = true;
  }
  return status;
}

void OpenFiles::release(const Paths::Suspects& suspects, std::string_view path) {
  marks_.closed(suspects.front()->node(), path);
  const std::vector<FilePtr> writers = writers_among(suspects, path);
  if (writers.empty()) return;
  File& file = *writers.front();
  const auto turn = lock_interruptibly(file.turn);
  if (!turn) return;
  // Other descriptors may remain. A read of a removed file through one of them needs it kept.
  if (vfs_.is_hidden(file.inode->node())) static_cast<void>(keep(file.inode));
  if (flush(file) || (file.failure_reported && !file.inode->node().has_uncommitted_writes())) end_writing(file);
}

void OpenFiles::created(const InodePtr& inode, std::string_view path, HandleId handle) {
  const FilePtr file = use(inode);
  const std::lock_guard turn(file->turn);
  auto writer = std::make_shared<Handle>(vfs_, handle);
  inode->writer_seen(path, vfs_.clock().now());
  const MutexLock lock(mutex_);
  if (!file->writer) file->writer = std::move(writer);
}

Status OpenFiles::keep(const InodePtr& inode) {
  SW_TRY(reader(inode));
  const FilePtr file = use(inode);
  const MutexLock lock(mutex_);
  file->proven_open = false;
  return {};
}

void OpenFiles::stop_reading(const InodePtr& inode) {
  std::shared_ptr<Handle> closed;  // after the mutex is let go
  const MutexLock lock(mutex_);
  const auto found = files_.find(inode->id());
  if (found == files_.end() || !found->second->reader) return;
  closed = std::move(found->second->reader);
  readers_.remove(found->second->position);
}

Status OpenFiles::close_all() {
  timer_.reset();
  Status flushed = vfs_.sync_all();
  // What stays marked is a loss to the next daemon.
  for (const auto& [id, file] : files_) unmark_if_stored(*file);
  // One wait for a cluster that is away is enough.
  std::stop_source hurry;
  if (!flushed) hurry.request_stop();
  const InterruptScope scope(hurry.get_token());
  readers_.clear();
  files_.clear();
  return flushed;
}

OpenFiles::FilePtr OpenFiles::use(const InodePtr& inode) {
  const MutexLock lock(mutex_);
  FilePtr& file = files_[inode->id()];
  if (!file) file = std::make_shared<File>(inode);
  file->used_at = vfs_.clock().now();
  if (file->reader) readers_.touch(file->position);
  return file;
}

// The last to have been written comes first.
std::vector<OpenFiles::FilePtr> OpenFiles::writers_among(const Paths::Suspects& suspects, std::string_view path) const {
  std::multimap<Instant, FilePtr, std::greater<>> by_time;
  for (const InodePtr& inode : suspects) {
    const Inode::Writer writer = inode->writer();
    if (inode != suspects.front() && writer.path != path) continue;
    const MutexLock lock(mutex_);
    const auto found = files_.find(inode->id());
    if (found != files_.end() && found->second->writer) by_time.emplace(writer.last_seen, found->second);
  }
  const auto writers = std::views::values(by_time);
  return {writers.begin(), writers.end()};
}

Result<std::shared_ptr<OpenFiles::Handle>> OpenFiles::open(const InodePtr& inode, bool writable) {
  const FileKind kind = inode->node().kind();
  if (kind != FileKind::kRegular) {
    return fail(kind == FileKind::kDirectory ? Errc::kIsDirectory : Errc::kInvalid, "that is not a regular file");
  }
  SW_ASSIGN(const OpenedFile opened, vfs_.open(inode->id(), {.writable = writable}));
  // The event may have been lost.
  if (!opened.keep_pages) pusher_.push(inode);
  return std::make_shared<Handle>(vfs_, opened.handle);
}

Result<std::shared_ptr<OpenFiles::Handle>> OpenFiles::reader(const InodePtr& inode) {
  const FilePtr file = use(inode);
  const bool removed = vfs_.is_hidden(inode->node());
  SW_ASSIGN(const auto opening, lock_interruptibly(file->opening));
  MutexLock lock(mutex_);
  file->proven_open = removed;
  auto handle = file->reader;
  lock.unlock();

  const Instant now = vfs_.clock().now();
  if (handle) {
    // What the module reads after a push it keeps for good.
    if (inode->pushed_at.load() >= file->checked_at) SW_TRY(vfs_.revalidate(inode->node()));
    file->checked_at = now;
    return handle;
  }
  SW_ASSIGN(handle, open(inode, false));
  file->checked_at = now;
  lock.lock();
  file->reader = handle;
  file->position = readers_.add(file.get());
  if (readers_.size() <= kMaxReaders) return handle;
  // Files that are known to be open go last.
  auto idle = std::ranges::find(readers_, false, &File::proven_open);
  const InodePtr surplus = (*(idle == readers_.end() || *idle == file.get() ? readers_.begin() : idle))->inode;
  lock.unlock();
  stop_reading(surplus);
  return handle;
}

// These four need the file's turn.

void OpenFiles::unmark(File& file) {
  if (std::exchange(file.marked, false)) marks_.unmark(file.inode->node());
}

// The committer's timer may have stored the writes. A loss stays until it has been told.
bool OpenFiles::unmark_if_stored(File& file) {
  const NodeRef& node = file.inode->node();
  if (node.has_uncommitted_writes() || node.losses() != file.losses_before) return false;
  unmark(file);
  return true;
}

Status OpenFiles::flush(File& file) {
  if (!file.writer) return {};
  SW_TRY(vfs_.sync(file.writer->id()));
  unmark(file);
  return {};
}

void OpenFiles::end_writing(File& file) {
  unmark(file);
  file.failure_reported = false;
  std::shared_ptr<Handle> closed;  // after the mutex is let go
  const MutexLock lock(mutex_);
  closed = std::move(file.writer);
  file.inode->writer_closed();
}

void OpenFiles::tidy() {
  MutexLock lock(mutex_);
  std::erase_if(files_, [](const auto& entry) {
    return entry.second.use_count() == 1 && !entry.second->reader && !entry.second->writer;
  });
  const auto files = files_;
  lock.unlock();

  for (const auto& [id, file] : files) {
    lock.lock();
    const Duration idle = vfs_.clock().now() - file->used_at;
    const bool reader_due = idle > (file->proven_open ? kLongLinger : kShortLinger);
    lock.unlock();
    if (reader_due) stop_reading(file->inode);

    const std::unique_lock turn(file->turn, std::try_to_lock);
    if (turn && file->writer && unmark_if_stored(*file) && idle > kWriterLinger) end_writing(*file);
  }
}

}  // namespace sw::kmod
