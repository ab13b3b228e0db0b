#include "client/file/file_writer.h"

#include <algorithm>

#include "common/base/interrupt.h"
#include "common/telemetry/io_counters.h"

namespace sw {
namespace {

constexpr std::size_t kMaxPageSize = kMiB;
constexpr std::size_t kLittle = 128 * kKiB;

}  // namespace

// One contiguous run on its way into a needle. The pages don't change, and go once the chunk is there.
struct FileWriter::Upload {
  ByteRange range;
  std::vector<Page> pages;
  ChunkTag tag{};
  std::optional<Chunk> chunk;

  std::vector<Bytes> pieces(ByteRange wanted) const {
    std::vector<Bytes> found;
    std::uint64_t at = range.offset;
    for (const Page& page : pages) {
      if (const ByteRange part = wanted.intersect({at, page.length}); !part.empty()) {
        found.emplace_back(page.buffer.bytes().subspan(part.offset - at, part.length));
      }
      at += page.length;
    }
    return found;
  }
};

Result<Chunk> FileWriter::Uploads::store(WriteBack& shared, const Upload& upload) const {
  return shared.uploader().store(target, upload.pieces(upload.range), upload.tag);
}

void FileWriter::Uploads::complete(WriteBack& shared, Upload& upload, Result<Chunk> chunk) {
  if (chunk) {
    if (stored) stored->add(upload.range.length);
    chunk->range = upload.range;
    upload.chunk = *std::move(chunk);
  } else if (!failure) {
    failure = chunk.error();
    abandoned.request_stop();  // the others would each wait out the retry time too
  }
  upload.pages = std::vector<Page>();
  shared.sending_bytes_ -= upload.range.length;
  if (--running == 0) progress.notify_all();
}

FileWriter::FileWriter(WriteBack& shared, UploadTarget target, std::shared_ptr<telemetry::Counter> stored)
    : shared_(shared), uploads_(std::make_shared<Uploads>()) {
  uploads_->target = std::move(target);
  uploads_->stored = std::move(stored);
  const MutexLock lock(shared_.mutex_);
  shared_.writers_.insert(this);
}

FileWriter::~FileWriter() {
  const MutexLock lock(shared_.mutex_);
  shared_.writers_.erase(this);
  uploads_->abandoned.request_stop();
}

Result<std::size_t> FileWriter::write(std::uint64_t offset, Bytes bytes) {
  const MutexLock lock(uploads_->mutex);
  SW_ASSIGN(const std::size_t count, copy_in(offset, bytes));
  bases_.erase({offset, count});
  return count;
}

Result<std::size_t> FileWriter::write_mapped(std::uint64_t offset, Bytes bytes, Bases bases) {
  const ByteRange range{offset, bytes.size()};
  const MutexLock lock(uploads_->mutex);
  sent_ranges_.for_each(range, [&](const auto& piece) { return bases.erase(piece.range), true; });
  auto page = pages_.upper_bound(offset);
  if (page != pages_.begin()) --page;
  for (; page != pages_.end() && page->first < range.end(); ++page) bases.erase({page->first, page->second.length});
  SW_ASSIGN(const std::size_t count, copy_in(offset, bytes));
  bases.for_each({offset, count}, [&](const Bases::Piece& piece) {
    uploads_->mutex.assume_held();  // the analysis does not follow the lock through for_each
    bases_.assign(piece.range, piece.source);
    return true;
  });
  return count;
}

Result<std::size_t> FileWriter::copy_in(std::uint64_t offset, Bytes bytes) {
  const std::uint64_t start = offset;
  while (!bytes.empty()) {
    if (uploads_->failure) return *uploads_->failure;
    const std::size_t written = write_in_place(offset, bytes);
    offset += written;
    bytes = bytes.subspan(written);
    if (written > 0) continue;

    const std::size_t size = new_page_size(offset, bytes.size());
    uploads_->mutex.unlock();
    auto taken = shared_.take(size);
    uploads_->mutex.lock();
    if (taken.failed_with(Errc::kInterrupted) && offset > start) break;
    SW_ASSIGN(Buffer buffer, std::move(taken));
    pages_.emplace(offset, Page{std::move(buffer)});
  }
  return offset - start;
}

// Overwrites or extends the page that reaches `offset`, if there is one.
std::size_t FileWriter::write_in_place(std::uint64_t offset, Bytes bytes) {
  const auto next = pages_.upper_bound(offset);
  if (next == pages_.begin()) return 0;
  auto& [start, page] = *std::prev(next);
  const std::uint64_t used_to = start + page.length;
  if (offset > used_to) return 0;

  const std::uint64_t room_to = std::min(start + page.buffer.size(), limit_after(start));
  const ByteRange part = ByteRange{offset, bytes.size()}.intersect(ByteRange::between(start, room_to));
  if (part.empty()) return 0;
  std::copy_n(bytes.data(), part.length, page.buffer.data() + (offset - start));
  if (part.end() > used_to) {
    page.length = part.end() - start;
    count_new_bytes(ByteRange::between(used_to, part.end()));
  }
  return part.length;
}

// A run of small writes gets pages that double, so that neither a short file nor a long one wastes much.
std::size_t FileWriter::new_page_size(std::uint64_t offset, std::size_t wanted) const {
  if (const auto next = pages_.upper_bound(offset); next != pages_.begin()) {
    const auto& [start, page] = *std::prev(next);
    if (start + page.length == offset) wanted = std::max(wanted, 2 * page.length);
  }
  return std::min<std::uint64_t>({std::max(wanted, BufferPool::kGranule), kMaxPageSize, limit_after(offset) - offset});
}

// How far a page that starts at `offset` may reach.
std::uint64_t FileWriter::limit_after(std::uint64_t offset) const {
  const std::uint64_t window_end = (offset / shared_.chunk_size() + 1) * shared_.chunk_size();
  const auto next = pages_.upper_bound(offset);
  return next == pages_.end() ? window_end : std::min(window_end, next->first);
}

void FileWriter::count_new_bytes(ByteRange range) {
  const std::uint64_t window = range.offset / shared_.chunk_size();
  const std::uint64_t filled = window_bytes_[window] += range.length;
  unsent_bytes_ += range.length;
  end_ = std::max(end_.load(), range.end());
  // A run that reaches the window's end is a sequential writer moving on, even if it began in mid-window.
  const bool moved_on = range.end() % shared_.chunk_size() == 0 && range.end() == end_;
  if (filled == shared_.chunk_size() || moved_on) send_window(window);
}

bool FileWriter::send_fullest_window() {
  const MutexLock lock(uploads_->mutex);
  if (window_bytes_.empty()) return false;
  send_window(std::ranges::max_element(window_bytes_, {}, [](const auto& window) { return window.second; })->first);
  return true;
}

// The uploads that it returns count as running.
std::vector<std::shared_ptr<FileWriter::Upload>> FileWriter::close_window(std::uint64_t window) {
  unsent_bytes_ -= window_bytes_.extract(window).mapped();
  std::vector<std::shared_ptr<Upload>> runs;
  const auto last = pages_.lower_bound((window + 1) * shared_.chunk_size());
  for (auto at = pages_.lower_bound(window * shared_.chunk_size()); at != last;) {
    const auto& upload = runs.emplace_back(std::make_shared<Upload>());
    upload->range.offset = at->first;
    for (; at != last && at->first == upload->range.end(); at = pages_.erase(at)) {
      upload->range.length += at->second.length;
      upload->pages.push_back(std::move(at->second));
    }
    const bool follows_another = !sent_.empty() && sent_.front()->range.end() <= upload->range.offset;
    upload->tag = follows_another ? ChunkTag::kAnyUnique : ChunkTag::kMd5OfBytes;
    sent_.push_back(upload);
    sent_ranges_.assign(upload->range, upload.get());
    ++uploads_->running;
    shared_.sending_bytes_ += upload->range.length;
  }
  return runs;
}

void FileWriter::send_window(std::uint64_t window) {
  for (const auto& upload : close_window(window)) start(upload);
}

void FileWriter::start(const std::shared_ptr<Upload>& upload) {
  shared_.senders_.submit([&shared = shared_, uploads = uploads_, upload, since = system_clock().now()] {
    telemetry::note_queue_wait(system_clock().now() - since);
    const InterruptScope scope(uploads->abandoned.get_token());
    auto chunk = uploads->abandoned.stop_requested() ? interrupted_error() : uploads->store(shared, *upload);
    const MutexLock lock(uploads->mutex);
    uploads->complete(shared, *upload, std::move(chunk));
  });
}

// Sends the only window. This thread would just wait, and handing a small upload over costs as much as making it.
void FileWriter::send_here() {
  const auto runs = close_window(window_bytes_.begin()->first);
  for (const auto& other : std::span(runs).subspan(1)) start(other);
  uploads_->mutex.unlock();
  auto chunk = uploads_->store(shared_, *runs.front());
  uploads_->mutex.lock();
  if (chunk.failed_with(Errc::kInterrupted)) return start(runs.front());
  uploads_->complete(shared_, *runs.front(), std::move(chunk));
}

bool FileWriter::send_rest() {
  const MutexLock lock(uploads_->mutex);
  const bool little = unsent_bytes_ <= kLittle && uploads_->running == 0;
  while (!window_bytes_.empty()) send_window(window_bytes_.begin()->first);
  return little && uploads_->running <= 2;
}

bool FileWriter::sent_within(Duration timeout) {
  MutexLock lock(uploads_->mutex);
  return uploads_->progress.wait_for(lock, timeout,
                                     [&]() SW_REQUIRES(uploads_->mutex) { return uploads_->running == 0; });
}

Result<Writes> FileWriter::drain() {
  MutexLock lock(uploads_->mutex);
  if (window_bytes_.size() == 1 && unsent_bytes_ <= kLittle && !uploads_->failure) send_here();
  while (!window_bytes_.empty()) send_window(window_bytes_.begin()->first);
  if (!uploads_->progress.wait(lock, current_interrupt(),
                               [&]() SW_REQUIRES(uploads_->mutex) { return uploads_->running == 0; })) {
    return interrupted_error();
  }
  if (uploads_->failure) return *uploads_->failure;
  lock.unlock();
  return drained();
}

Writes FileWriter::drained() const {
  const MutexLock lock(uploads_->mutex);
  Writes writes{.bases = bases_};
  writes.chunks.reserve(sent_.size());
  for (const auto& upload : sent_) writes.chunks.push_back(*upload->chunk);
  return writes;
}

bool FileWriter::has_bases() const {
  const MutexLock lock(uploads_->mutex);
  return !bases_.empty();
}

std::vector<FileWriter::Patch> FileWriter::patches(ByteRange range) const {
  std::vector<Patch> found;
  const MutexLock lock(uploads_->mutex);
  sent_ranges_.for_each(range, [&](const auto& piece) {
    Patch& patch = found.emplace_back(Patch{.range = piece.range, .chunk = piece.source->chunk});
    for (const Bytes part : piece.source->pieces(piece.range)) patch.bytes += as_text(part);
    return true;
  });
  auto at = pages_.upper_bound(range.offset);
  if (at != pages_.begin()) --at;
  for (; at != pages_.end() && at->first < range.end(); ++at) {
    const ByteRange part = range.intersect({at->first, at->second.length});
    if (part.empty()) continue;
    found.push_back(
        {part, std::string(as_text(at->second.buffer.bytes().subspan(part.offset - at->first, part.length)))});
  }
  return found;
}

const FilerPath& FileWriter::path() const {
  return uploads_->target.path;
}

std::size_t FileWriter::chunk_count() const {
  const MutexLock lock(uploads_->mutex);
  return sent_.size();
}

}  // namespace sw
