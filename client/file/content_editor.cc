#include "client/file/content_editor.h"

#include <algorithm>
#include <array>
#include <set>
#include <unordered_set>

#include "client/file/compaction.h"
#include "common/base/hash.h"
#include "common/base/log.h"

namespace sw {
namespace {

Error needs_transfer() {
  return {Errc::kWouldBlock, "the change has to be prepared"};
}

// A merge holds three blocks, outside the memory budget.
constexpr std::uint64_t kMaxMergeBlockSize = kMiB;

std::uint64_t hash_of_sources(const ChunkMap& map, ByteRange range) {
  std::uint64_t hash = range.length;
  for (const ChunkMap::Extent& extent : map.extents(range)) {
    const FileId& id = extent.chunk->id;
    hash = stable_hash({}, {hash, raw(id.volume), raw(id.needle), raw(id.cookie), extent.range.offset - range.offset,
                            extent.in_chunk().offset, extent.range.length});
  }
  return hash;
}

// A file that has the same chunks in the range, and no others.
Content part_of(const ChunkMap& map, ByteRange range) {
  std::set<const Chunk*> sources;
  for (const ChunkMap::Extent& extent : map.extents(range)) sources.insert(extent.chunk);
  Content part;
  for (const Chunk* source : sources) part.chunks.push_back(*source);
  return part;
}

// A missing needle is otherwise a reason to start again, but a base never comes back.
template <typename T>
Result<T> of_a_base(Result<T> result) {
  if (!result.failed_with(Errc::kNotFound)) return result;
  return fail(Errc::kIo, "another client has changed pages that are mapped here, and what they held before is gone");
}

}  // namespace

// The new content, with its manifests expanded.
struct ContentEditor::Draft {
  Content content;
  bool may_transfer = false;
  std::int64_t last_stamp = 0;
  std::set<std::uint64_t> touched_windows;
  ByteRange overwritten;      // spans all that has been
  bool restructured = false;  // more has happened than adding chunks

  // Every stamp is new and larger than all before it, whatever the clocks say: a tie would lose data.
  void add(Chunk chunk) {
    chunk.stamp = ++last_stamp;
    content.chunks.push_back(std::move(chunk));
  }
};

ContentEditor::ContentEditor(Tools tools, ContentChange change, UploadTarget target)
    : tools_(tools), change_(std::move(change)), target_(std::move(target)) {}

Result<Content> ContentEditor::apply(const Content& current) {
  SW_ASSIGN(Content edited, edit(current, false));
  if (!is_due_for_manifests(edited.chunks, tools_.write_back.uploader().filer_capabilities())) return edited;
  if (!prepared_) return needs_transfer();
  // Preparing again would never end while other hosts keep appending.
  SW_TRY(fold(current, std::move(edited.chunks), Fold::kIfMisplaced));
  edited.chunks = folded_;
  return edited;
}

Status ContentEditor::fold(const Content& current, std::vector<Chunk> edited, Fold when) {
  const std::uint64_t version = current.fingerprint();
  if (folded_for_ == version) return {};
  SW_ASSIGN(const auto listed, expand(current.chunks, false));
  SW_ASSIGN(folded_, fold_into_manifests(std::move(edited), listed, when, tools_.write_back.uploader(), target_));
  folded_for_ = version;
  return {};
}

Status ContentEditor::prepare(const Content& current) {
  SW_ASSIGN(Content edited, edit(current, true));
  if (is_due_for_manifests(edited.chunks, tools_.write_back.uploader().filer_capabilities())) {
    // A change that stores nothing else, such as a truncate, should work in a full cluster.
    SW_TRY(fold(current, std::move(edited.chunks), change_.written.empty() ? Fold::kIfMisplaced : Fold::kAlsoForSpeed));
  }
  // These take the place of needles that an fsync may have made durable, and that the commit will free.
  std::vector<Chunk> copies;
  copies.reserve(rewritten_.size());
  for (const auto& [key, chunk] : rewritten_) copies.push_back(chunk);
  SW_TRY(tools_.write_back.uploader().sync(copies));
  prepared_ = true;
  return {};
}

Result<Content> ContentEditor::edit(const Content& current, bool may_transfer) {
  if (current.s3_encrypted) return fail(Errc::kDenied, "the file has S3 server-side encryption; only S3 can change it");
  if (change_.new_size == 0U) return Content{};
  if (!current.damage.empty()) return Error{Errc::kCorrupt, current.damage};
  if (current.remote_only) return needs_transfer();

  Draft draft{.content = {.size = current.size, .inline_bytes = current.inline_bytes}, .may_transfer = may_transfer};
  SW_ASSIGN(draft.content.chunks, expand(current.chunks, may_transfer));
  if (change_.keeps_bytes()) return copy_chunks(draft, current);
  const auto had = std::ssize(draft.content.chunks);
  draft.last_stamp = tools_.clock.wall_time().time_since_epoch().count();
  for (const Chunk& chunk : draft.content.chunks) draft.last_stamp = std::max(draft.last_stamp, chunk.stamp);
  if (draft.last_stamp > INT64_MAX - INT32_MAX) return fail(Errc::kCorrupt, "a chunk's timestamp can't be exceeded");

  // `weed mount` truncates inside a manifest without a look at its members.
  SW_TRY(erase(draft, ByteRange::between(current.size, kMaxFileSize)));
  SW_TRY(move_inline_bytes(draft));
  SW_ASSIGN(auto merged, merge_mapped_pages(draft, current));
  add_written(draft);
  for (Chunk& chunk : merged) draft.add(std::move(chunk));
  SW_TRY(erase(draft, change_.erased));
  if (change_.new_size) SW_TRY(erase(draft, ByteRange::between(*change_.new_size, kMaxFileSize)));
  SW_TRY(merge_small_chunks(draft));
  // The filer frees a covered chunk only if it is not in a manifest.
  const auto is_overwritten_manifest = [&](const Chunk& listed) {
    return listed.manifest && listed.range.overlaps(draft.overwritten);
  };
  if (!draft.restructured && std::ranges::any_of(current.chunks, is_overwritten_manifest))
    draft.restructured = is_much_covered(draft.content.chunks);
  draft.content.size = std::max(change_.new_size.value_or(draft.content.size), change_.min_size);
  SW_TRY(anchor_holes(draft));

  if (!draft.restructured) {  // so the manifests can stay
    std::vector<Chunk>& chunks = draft.content.chunks;
    chunks.erase(chunks.begin(), chunks.begin() + had);
    chunks.insert(chunks.begin(), current.chunks.begin(), current.chunks.end());
  }
  return std::move(draft.content);
}

Result<std::vector<Chunk>> ContentEditor::expand(const std::vector<Chunk>& chunks, bool may_transfer) {
  const auto read = [&](const Chunk& manifest) -> Result<ManifestCache::Members> {
    ManifestCache::Members& members = manifests_[manifest.id];
    if (!members) members = tools_.fetcher.cached_manifest(manifest);
    if (!members && !may_transfer) return needs_transfer();
    if (!members) {
      SW_ASSIGN(members, tools_.fetcher.read_manifest(manifest));
    }
    return members;
  };
  return expand_manifests(chunks, read, tools_.cache.max_chunk_list_bytes());
}

// S3 may build the file's ETag from those of the listed chunks, so the list keeps its shape, and a manifest with copied
// members is replaced by one that has its ETag.
Result<Content> ContentEditor::copy_chunks(const Draft& draft, const Content& current) {
  Content copied = current;
  SW_ASSIGN(copied.same_bytes, copy_among(draft, copied.chunks));
  for (Chunk& listed : copied.chunks) {
    if (!listed.manifest) continue;
    SW_ASSIGN(auto members, expand({listed}, draft.may_transfer));
    SW_ASSIGN(const bool changed, copy_among(draft, members));
    if (!changed) continue;
    if (members.size() > kMaxManifestMembers) return fail(Errc::kTooLarge, "its manifests nest too many chunks");
    const std::uint64_t key = stable_hash(encode_manifest(members), {raw(listed.id.needle)});
    if (!rewritten_.contains(key)) {
      if (!draft.may_transfer) return needs_transfer();
      SW_ASSIGN(Chunk stored, store_manifest(members, tools_.write_back.uploader(), target_));
      stored.etag = listed.etag;
      stored.range = listed.range;
      rewritten_.emplace(key, std::move(stored));
    }
    listed = rewritten_.at(key);
    copied.same_bytes = true;
  }
  return copied;
}

// A copy has its original's stamp, which keeps the order of overlaps, and its ETag. False if there was none to make.
Result<bool> ContentEditor::copy_among(const Draft& draft, std::span<Chunk> chunks) {
  bool any = false;
  for (Chunk& chunk : chunks) {
    if (chunk.manifest || !change_.copied.contains(chunk.id)) continue;
    SW_ASSIGN(Chunk copy, rewrite(draft, ChunkMap({chunk}), chunk.range));
    copy.stamp = chunk.stamp;
    copy.etag = chunk.etag;
    chunk = std::move(copy);
    any = true;
  }
  return any;
}

// Readers disagree about an entry that has both inline bytes and chunks, or a size beyond its inline bytes.
Status ContentEditor::move_inline_bytes(Draft& draft) {
  std::string bytes = std::exchange(draft.content.inline_bytes, {});
  bytes.resize(std::min<std::uint64_t>(bytes.size(), change_.new_size.value_or(kMaxFileSize)));
  if (bytes.empty()) return {};
  return add_literal(draft, bytes);
}

Status ContentEditor::anchor_holes(Draft& draft) {
  std::vector<Chunk>& chunks = draft.content.chunks;
  if (chunks.size() > 1 && std::erase_if(chunks, [](const Chunk& chunk) { return chunk.is_anchor(); }) > 0)
    draft.restructured = true;
  if (draft.content.size == 0 || !chunks.empty()) return {};
  SW_TRY(add_literal(draft, std::string(1, '\0')));
  chunks.back().stamp = Chunk::kAnchorStamp;
  return {};
}

// At the start of the file.
Status ContentEditor::add_literal(Draft& draft, std::string_view bytes) {
  const std::uint64_t key = stable_hash(bytes);
  if (!rewritten_.contains(key)) {
    if (!draft.may_transfer) return needs_transfer();
    SW_ASSIGN(Chunk chunk, tools_.write_back.uploader().store(target_, std::array{as_bytes(bytes)}));
    rewritten_.emplace(key, std::move(chunk));
  }
  draft.add(rewritten_.at(key));
  return {};
}

// Gives the chunks that put other clients' bytes back on top of our pages. Most commits find from the chunk lists alone
// that there are none. To store only what differs from the base would take a read for every page, and countless chunks.
Result<std::vector<Chunk>> ContentEditor::merge_mapped_pages(const Draft& draft, const Content& current) {
  std::vector<Chunk> merged;
  if (change_.written.bases.empty()) return merged;
  const std::uint64_t fingerprint = current.fingerprint();
  const std::uint64_t largest = std::min<std::uint64_t>(kMaxMergeBlockSize, tools_.write_back.chunk_size());
  std::optional<ChunkMap> theirs;
  std::map<const Content*, std::optional<ChunkMap>> base_maps;  // nothing for the current version
  for (const MergeBlock& block : merge_blocks(change_.written.bases, largest)) {
    const auto [known, added] = base_maps.try_emplace(block.base);
    std::optional<ChunkMap>& base = known->second;
    if (added && block.base->fingerprint() != fingerprint) {
      SW_ASSIGN(auto chunks, of_a_base(expand(block.base->chunks, draft.may_transfer)));
      base.emplace(std::move(chunks));
    }
    if (!base) continue;
    if (!theirs) theirs.emplace(draft.content.chunks);
    if (block.range.offset >= block.base->inline_bytes.size() && same_sources(*base, *theirs, block.range)) continue;

    const std::uint64_t key = stable_hash("merge", {block.range.offset, hash_of_sources(*theirs, block.range)});
    if (!rewritten_.contains(key) && !needless_merges_.contains(key)) {
      if (!draft.may_transfer) return needs_transfer();
      SW_TRY(merge_block(block, *base, *theirs, key));
    }
    if (rewritten_.contains(key)) merged.push_back(rewritten_.at(key));
  }
  return merged;
}

// Remembers the outcome under `key`.
Status ContentEditor::merge_block(const MergeBlock& block, const ChunkMap& base, const ChunkMap& theirs,
                                  std::uint64_t key) {
  Content base_part = part_of(base, block.range);
  base_part.inline_bytes = block.base->inline_bytes;
  for (Chunk& chunk : base_part.chunks) chunk.even_if_freed = true;
  SW_ASSIGN(std::string base_bytes, of_a_base(read_checked(std::move(base_part), block.range)));
  if (std::ranges::any_of(block.base->chunks, &Chunk::manifest)) {
    // The kernel had zeros past the end, whatever a truncated manifest lists there.
    base_bytes.resize(block.range.intersect({0, block.base->size}).length);
    base_bytes.resize(block.range.length);
  }
  SW_ASSIGN(const std::string their_bytes, read_checked(part_of(theirs, block.range), block.range));
  SW_ASSIGN(std::string bytes, read_checked(change_.written.as_content(), block.range));
  const ByteRange changed = merge_into(bytes, base_bytes, their_bytes);
  if (changed.empty()) {
    needless_merges_.insert(key);
    return {};
  }
  const std::array pieces = {as_bytes(bytes).subspan(changed.offset, changed.length)};
  SW_ASSIGN(Chunk stored, tools_.write_back.uploader().store(target_, pieces));
  stored.range = {block.range.offset + changed.offset, changed.length};
  rewritten_.emplace(key, std::move(stored));
  return {};
}

Result<std::string> ContentEditor::read_checked(Content content, ByteRange range) {
  return FileReader(std::move(content), tools_.fetcher, tools_.cache).read_checked(range);
}

void ContentEditor::add_written(Draft& draft) const {
  const std::uint64_t end_before = draft.content.size;
  for (Chunk chunk : change_.written.chunks) {
    if (change_.appended_at) chunk.range.offset = end_before + (chunk.range.offset - *change_.appended_at);
    if (chunk.range.offset < end_before) draft.overwritten = draft.overwritten.span_with(chunk.range);
    draft.content.size = std::max(draft.content.size, chunk.range.end());
    draft.touched_windows.insert(chunk.range.offset / tools_.write_back.chunk_size());
    draft.add(std::move(chunk));
  }
}

// A chunk can't start inside its needle, and one that ends early breaks the filer's and S3's reads. So every chunk that
// reaches into the range goes, and what it showed outside is stored anew.
Status ContentEditor::erase(Draft& draft, ByteRange range) {
  const auto removed = [range](const Chunk& chunk) { return chunk.range.overlaps(range); };
  if (std::ranges::none_of(draft.content.chunks, removed)) return {};
  const ChunkMap map(draft.content.chunks);
  std::erase_if(draft.content.chunks, removed);
  draft.restructured = true;

  const std::uint64_t window = tools_.write_back.chunk_size();
  for (const ByteRange side : {ByteRange{0, range.offset}, ByteRange::between(range.end(), kMaxFileSize)}) {
    // From the first of their bytes to the last is all data, because each of them reaches to the range.
    auto extents = map.extents(side);
    std::erase_if(extents, [&](const ChunkMap::Extent& extent) { return !removed(*extent.chunk); });
    if (extents.empty()) continue;
    for (auto left = ByteRange::between(extents.front().range.offset, extents.back().range.end()); !left.empty();) {
      const ByteRange part = left.intersect({left.offset / window * window, window});
      SW_ASSIGN(Chunk kept, rewrite(draft, map, part));
      draft.add(std::move(kept));
      left = ByteRange::between(part.end(), left.end());
    }
  }
  return {};
}

// The chunks that a merge covers stay in the list: that is how the filer learns to free them.
Status ContentEditor::merge_small_chunks(Draft& draft) {
  if (draft.touched_windows.empty() || draft.content.chunks.size() <= kMaxChunksPerWindow) return {};
  const std::uint64_t size = tools_.write_back.chunk_size();
  std::vector<Chunk> nearby;
  std::ranges::copy_if(draft.content.chunks, std::back_inserter(nearby), [&](const Chunk& chunk) {
    const auto window = draft.touched_windows.lower_bound(chunk.range.offset / size);
    return window != draft.touched_windows.end() && *window * size < chunk.range.end();
  });
  const ChunkMap map(std::move(nearby));
  const MergePolicy policy = merge_policy(draft.content.chunks, size);
  for (const std::uint64_t window : draft.touched_windows) {
    const auto range = range_to_merge(map, {window * size, size}, policy);
    if (!range) continue;
    auto merged = rewrite(draft, map, *range);
    if (merged) {
      draft.add(*std::move(merged));
      draft.overwritten = draft.overwritten.span_with(*range);
    } else if (merged.failed_with(Errc::kInterrupted) || (merged.failed_with(Errc::kWouldBlock) && !prepared_)) {
      return merged.error();
    } else if (!merged.failed_with(Errc::kWouldBlock)) {
      // Merging can wait for another commit; the data can't.
      log::warning("cannot merge small chunks: {}", merged.error().message);
      return {};
    }
  }
  return {};
}

Result<Chunk> ContentEditor::rewrite(const Draft& draft, const ChunkMap& map, ByteRange range) {
  const std::uint64_t key = hash_of_sources(map, range);
  if (!rewritten_.contains(key)) {
    if (!draft.may_transfer) return needs_transfer();
    FileReader reader(part_of(map, range), tools_.fetcher, tools_.cache);
    ReadReply bytes;
    SW_TRY(reader.read_checked(range, bytes));
    bytes.flatten();  // an upload may take long, and must not keep readers' buffers
    SW_ASSIGN(Chunk stored, tools_.write_back.uploader().store(target_, bytes.pieces()));
    rewritten_.emplace(key, std::move(stored));
  }
  Chunk chunk = rewritten_.at(key);
  chunk.range = range;
  return chunk;
}

Result<bool> ContentEditor::found_in(const Content& current) {
  std::unordered_set<FileId> ours;
  for (const Chunk& chunk : change_.written.chunks) ours.insert(chunk.id);
  for (const auto& [key, chunk] : rewritten_) ours.insert(chunk.id);
  SW_ASSIGN(const auto chunks, expand(current.chunks, true));
  return std::ranges::any_of(chunks, [&](const Chunk& chunk) { return ours.contains(chunk.id); });
}

}  // namespace sw
