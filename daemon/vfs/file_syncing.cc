// The part of Files that makes what is committed survive a power loss.
#include "daemon/vfs/file_handle.h"

namespace sw {
namespace {

// No server loses power and comes back within this.
constexpr Duration kMinRebootTime = std::chrono::seconds(2);

constexpr int kMaxVersionsPerSync = 8;

// Its members' stamps are not to be seen from outside, so it is told by its id.
std::uint64_t manifests_of(const Content& content) {
  std::uint64_t sum = 0;
  for (const Chunk& chunk : content.chunks) sum += chunk.manifest ? std::hash<FileId>()(chunk.id) : 0;
  return sum;
}

// The chunks that are stamped later than `synced`, and any new manifests.
Result<std::vector<Chunk>> chunks_since(FileReader& reader, const Node::SyncPoint& synced) {
  const bool new_manifests = manifests_of(reader.content()) != synced.manifests;
  std::map<FileId, Chunk> found;
  for (const Chunk& chunk : reader.content().chunks) {
    if (chunk.manifest ? new_manifests : chunk.stamp > synced.stamp) found.emplace(chunk.id, chunk);
  }
  if (new_manifests) {
    SW_ASSIGN(const auto map, reader.chunk_map());
    for (const ChunkMap::Extent& extent : map->extents(kEveryByte)) {
      if (extent.chunk->stamp > synced.stamp) found.emplace(extent.chunk->id, *extent.chunk);
    }
  }
  std::vector<Chunk> chunks;
  chunks.reserve(found.size());
  for (auto& [id, chunk] : found) chunks.push_back(std::move(chunk));
  return chunks;
}

}  // namespace

Status Files::sync(HandleId id) {
  SW_TRY(flush(id));
  SW_ASSIGN(const auto handle, handles_.find(id));
  Node& node = *handle->node;
  Status synced;
  std::shared_ptr<FileReader> tried;
  for (int version = 0; version < kMaxVersionsPerSync; ++version) {
    // A needle may be missing only because the file has changed. And one that is gone has nothing left to lose.
    const Status checked = tried ? tree_.revalidate(node) : Status();
    const auto view = checked ? view_of(node, {}) : checked.error();
    if (!view) return view.failed_with(Errc::kStale) ? Status() : view.error();
    if (std::exchange(tried, view->reader) == view->reader) break;
    synced = sync_version(*handle, *view->reader);
    if (!synced.failed_with(Errc::kNotFound)) return synced;
  }
  const auto location = tree_.nodes().location(node.id());
  return fail(Errc::kIo, "a part of {} was lost before it could be synced: {}",
              location ? location->path.str() : "a removed file", synced.error().message);
}

Status Files::sync_version(const Handle& handle, FileReader& reader) {
  const auto stamp_at = [now = clock_.wall_time()](Duration age) { return (now - age).time_since_epoch().count(); };
  Node::SyncPoint synced = handle.node->sync_point();
  // Once a file's chunks are gone, new ones are stamped by the clock, so no time in its future can count as synced.
  if (synced.stamp > stamp_at({})) synced = {};
  synced.stamp = std::max<std::int64_t>(synced.stamp, stamp_at(clock_.now() - handle.opened_at + kWriteBackTime));
  SW_ASSIGN(const std::vector<Chunk> chunks, chunks_since(reader, synced));
  SW_TRY(data_.write_back.uploader().sync(chunks));
  for (const Chunk& chunk : chunks) {
    // A server that has lost power since the upload syncs only what it has left.
    if (chunk.stamp < stamp_at(kMinRebootTime)) SW_TRY(data_.fetcher.describe(chunk));
    if (chunk.stamp <= stamp_at({})) synced.stamp = std::max(synced.stamp, chunk.stamp);
  }
  handle.node->set_sync_point({synced.stamp, manifests_of(reader.content())});
  return {};
}

}  // namespace sw
