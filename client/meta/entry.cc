#include "client/meta/entry.h"

#include <algorithm>
#include <unordered_set>

#include "common/base/hash.h"
#include "common/base/random.h"

namespace sw {

Timestamp Timestamp::of(WallTime time) {
  const auto whole = std::chrono::floor<std::chrono::seconds>(time);
  return {whole.time_since_epoch().count(), static_cast<std::uint32_t>((time - whole).count())};
}

std::uint64_t Chunk::generation() const {
  return stable_hash(etag, {static_cast<std::uint64_t>(stamp)});
}

std::uint64_t Content::stored_bytes() const {
  if (remote_only) return size;
  std::uint64_t sum = inline_bytes.size();
  for (const Chunk& chunk : chunks) sum = std::min(size, sum + (chunk.is_anchor() ? 0 : chunk.range.length));
  return sum;
}

std::uint64_t Content::fingerprint() const {
  std::uint64_t sum = stable_hash(inline_bytes, {size, remote_only ? 1U : 0U});
  for (const Chunk& chunk : chunks) {
    sum += stable_hash(chunk.etag, {raw(chunk.id.volume), raw(chunk.id.needle), raw(chunk.id.cookie),
                                    chunk.range.offset, chunk.range.length, static_cast<std::uint64_t>(chunk.stamp)});
  }
  return sum;
}

FileIdentity FileIdentity::for_new_file() {
  return {.id = random_u64() | 1};
}

FileIdentity FileIdentity::for_new_directory() {
  return {.id = (random_u64() | 1) << 1};
}

bool FileIdentity::continues_in(const FileIdentity& later) const {
  // No upload reuses a needle.
  if (first_needle != 0 && later.first_needle == first_needle) return true;
  // `weed mount` drops the id if it commits from a view that is older than the id. It can have no such view of a file
  // that has had its id from the start.
  const bool id_may_be_dropped = id % 2 == 0 && later.id == 0 && !later.uploaded;
  if (id != 0 && later.id != id && !id_may_be_dropped) return false;
  return later.upload == 0 || later.upload == upload;
}

std::uint64_t initial_file_id(const Entry& entry) {
  const Timestamp& modified = entry.metadata.modified;
  const std::uint64_t bits = stable_hash(
      "", {entry.content.fingerprint(), static_cast<std::uint64_t>(modified.seconds), modified.nanoseconds});
  return (bits | 1) << 1;
}

bool are_duplicates(const Entry& first, const Entry& second) {
  const Metadata& one = first.metadata;
  const Metadata& other = second.metadata;
  if (one.kind != other.kind) return false;
  std::unordered_set<FileId> needles;
  for (const Chunk& chunk : first.content.chunks) needles.insert(chunk.id);
  if (std::ranges::any_of(second.content.chunks, [&](const Chunk& chunk) { return needles.contains(chunk.id); })) {
    return true;
  }
  // The filer derives the numbers that it assigns from a path and a second, so equal ones alone prove nothing.
  if (one.inode != other.inode) return false;
  if (one.identity.id != 0 && other.identity.id != 0) return one.identity.id == other.identity.id;
  return one.created == other.created && one.symlink_target == other.symlink_target &&
         first.content.fingerprint() == second.content.fingerprint();
}

}  // namespace sw
