#pragma once

#include <map>
#include <set>
#include <unordered_map>

#include "client/file/file_reader.h"
#include "client/file/manifest_writer.h"
#include "client/file/page_merge.h"
#include "client/file/write_back.h"

namespace sw {

// A change to a file's bytes, in terms that hold whatever else has happened to the file meanwhile.
struct ContentChange {
  Writes written;

  // Set if all of them were appended to a file of this size. They go to its end, wherever that is by now.
  std::optional<std::uint64_t> appended_at;

  // Never together with `written`, whose needles would then be left without an entry to free them.
  ByteRange erased;
  std::optional<std::uint64_t> new_size;
  std::uint64_t min_size = 0;

  // Never together with anything else: chunks to store anew as they are, where the file still has them.
  std::set<FileId> copied;

  bool keeps_bytes() const { return !copied.empty(); }
  bool empty() const { return written.empty() && erased.empty() && !new_size && min_size == 0 && copied.empty(); }
};

// Applies one change to the newest version of a file, again and again if it has to. Some of that means storing bytes
// anew: inline content, mapped pages that another client has changed too, what is left of a cut chunk, and small chunks
// merged into one. Those transfers are slow, and the time between reading an entry and writing it must be short, so
// they are a step of their own and are remembered. For one thread.
class ContentEditor {
 public:
  struct Tools {
    Fetcher& fetcher;
    ChunkCache& cache;
    WriteBack& write_back;
    const Clock& clock;
  };

  ContentEditor(Tools tools, ContentChange change, UploadTarget target);

  // kWouldBlock asks for prepare(). It waits only to store manifests for a file that has changed since then.
  Result<Content> apply(const Content& current);
  Status prepare(const Content& current);

  // Whether the file already lists needles of this change, as after an update whose answer was lost.
  Result<bool> found_in(const Content& current);
  bool has_needles() const { return !change_.written.empty() || !rewritten_.empty(); }

 private:
  struct Draft;

  Result<Content> edit(const Content& current, bool may_transfer);
  Result<std::vector<Chunk>> expand(const std::vector<Chunk>& chunks, bool may_transfer);
  Status fold(const Content& current, std::vector<Chunk> edited, Fold when);
  Result<Content> copy_chunks(const Draft& draft, const Content& current);
  Result<bool> copy_among(const Draft& draft, std::span<Chunk> chunks);
  Status move_inline_bytes(Draft& draft);
  Status anchor_holes(Draft& draft);
  Status add_literal(Draft& draft, std::string_view bytes);
  Result<std::vector<Chunk>> merge_mapped_pages(const Draft& draft, const Content& current);
  Status merge_block(const MergeBlock& block, const ChunkMap& base, const ChunkMap& theirs, std::uint64_t key);
  Result<std::string> read_checked(Content content, ByteRange range);
  void add_written(Draft& draft) const;
  Status erase(Draft& draft, ByteRange range);
  Status merge_small_chunks(Draft& draft);
  Result<Chunk> rewrite(const Draft& draft, const ChunkMap& map, ByteRange range);

  const Tools tools_;
  const ContentChange change_;
  const UploadTarget target_;
  std::unordered_map<FileId, ManifestCache::Members> manifests_;
  std::map<std::uint64_t, Chunk> rewritten_;  // by a hash of where the bytes came from
  std::set<std::uint64_t> needless_merges_;   // likewise
  std::optional<std::uint64_t> folded_for_;   // the fingerprint of the version that `folded_` is an edit of
  std::vector<Chunk> folded_;
  bool prepared_ = false;
};

}  // namespace sw
