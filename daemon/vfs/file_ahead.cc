#include "daemon/vfs/file_ahead.h"

#include <algorithm>

namespace sw {
namespace {

// Files opened in order before a reader is believed, and names that it may pass over between two of them.
constexpr std::size_t kConvincingOpens = 3;
constexpr std::size_t kWidestStep = 4;

constexpr std::size_t kMaxFilesAhead = 64;
constexpr std::uint64_t kMaxBytesAtOnce = 4 * kMiB;

}  // namespace

void FileAhead::on_open(const Node& node) {
  const auto location = nodes_.location(node.id());
  if (!location || location->name.text.empty()) return;
  MutexLock lock(mutex_);
  const auto chunks = std::make_shared<const std::vector<Chunk>>(advance(cursor_for(location->name, node)));
  lock.unlock();

  for (auto chunk = chunks->begin(); chunk != chunks->end(); ++chunk) {
    const ChunkRead read{.chunk = *chunk, .range = {0, chunk->range.length}, .upcoming = [chunks, chunk] {
                           return std::vector(std::next(chunk), chunks->end());
                         }};
    if (!cache_.prefetch({read, chunk->range.length})) return;
  }
}

FileAhead::Cursor& FileAhead::cursor_for(const Name& name, const Node& node) {
  const auto leads_here = [&](const Cursor& known) {
    if (known.opened.parent != name.parent || known.opened.text >= name.text) return false;
    return std::ranges::any_of(nodes_.following(known.opened, kWidestStep),
                               [&](const NodeTable::Named& next) { return next.node.get() == &node; });
  };
  auto* cursor = std::ranges::find_if(cursors_, leads_here);
  if (cursor == cursors_.end()) {
    cursor = std::ranges::min_element(cursors_, {}, &Cursor::last_used);
    *cursor = {};
  }
  cursor->opened = name;
  cursor->last_used = ++tick_;
  ++cursor->streak;
  if (cursor->lead > 0) --cursor->lead;
  if (cursor->fetched <= name) {
    cursor->fetched = name;
    cursor->lead = 0;
  }
  return *cursor;
}

// Never far more than has been read, in case the reader stops; and in batches, which cost the servers less.
std::vector<Chunk> FileAhead::advance(Cursor& cursor) {
  const std::size_t window = std::min(2 * cursor.streak, kMaxFilesAhead);
  std::vector<Chunk> chunks;
  if (cursor.streak < kConvincingOpens || cursor.lead > window / 2) return chunks;
  std::uint64_t bytes = 0;
  for (const auto& [name, node] : nodes_.following(cursor.fetched, window - cursor.lead)) {
    if (bytes >= kMaxBytesAtOnce) break;
    cursor.fetched.text = name;
    const auto content = node->unread_content();
    if (!content || content->size > kSmallFile || content->chunks.size() != 1 || content->s3_encrypted) continue;
    const Chunk& chunk = content->chunks.front();
    if (chunk.manifest || chunk.s3_encrypted || chunk.range != ByteRange{0, content->size}) continue;
    ++cursor.lead;
    bytes += content->size;
    chunks.push_back(chunk);
  }
  return chunks;
}

}  // namespace sw
