#include "client/file/manifest_writer.h"

#include <algorithm>
#include <array>
#include <unordered_set>
#include <utility>

#include "client/file/compaction.h"

namespace sw {
namespace {

constexpr std::size_t kMaxMembers = 4096;

bool is_plain(const Chunk& chunk) {
  return !chunk.manifest;
}

std::size_t fold_threshold(FilerCapabilities filer) {
  return filer.folds_short_lists ? 256 : 10'000;
}

}  // namespace

Result<Chunk> store_manifest(std::span<const Chunk> members, Uploader& uploader, const UploadTarget& target) {
  const std::string bytes = encode_manifest(members);
  SW_ASSIGN(Chunk manifest, uploader.store(target, std::array{as_bytes(bytes)}));
  manifest.manifest = true;
  manifest.range = {};
  for (const Chunk& member : members) manifest.range = manifest.range.span_with(member.range);
  return manifest;
}

bool is_due_for_manifests(const std::vector<Chunk>& chunks, FilerCapabilities filer) {
  return std::cmp_greater_equal(std::ranges::count_if(chunks, is_plain), fold_threshold(filer));
}

Result<std::vector<Chunk>> fold_into_manifests(std::vector<Chunk> chunks, const std::vector<Chunk>& listed, Fold when,
                                               Uploader& uploader, const UploadTarget& target) {
  const FilerCapabilities filer = uploader.filer_capabilities();
  std::vector<Chunk> plain;
  std::ranges::copy_if(chunks, std::back_inserter(plain), is_plain);
  std::vector<Chunk> members = visible_chunks(plain);
  if (members.size() < fold_threshold(filer)) return chunks;  // the filer drops the covered ones before it counts

  // The filer frees a covered chunk that is left out only if the entry has listed it, and one that is in a manifest
  // not at all. So a list with new ones is best left to the filer; failing that, they wait for is_much_covered().
  std::unordered_set<FileId> accounted_for;
  for (const Chunk& chunk : members) accounted_for.insert(chunk.id);
  for (const Chunk& chunk : listed) accounted_for.insert(chunk.id);
  std::erase_if(plain, [&](const Chunk& chunk) { return accounted_for.contains(chunk.id); });
  const bool is_faster = when == Fold::kAlsoForSpeed && filer.copies_manifests && plain.empty();
  if (!is_faster && uploader.filer_places_manifests_alike(target)) return chunks;
  members.insert(members.end(), plain.begin(), plain.end());

  std::erase_if(chunks, is_plain);
  for (std::span<const Chunk> left = members; !left.empty();) {
    const auto batch = left.first(std::min(left.size(), kMaxMembers));
    SW_ASSIGN(Chunk manifest, store_manifest(batch, uploader, target));
    chunks.push_back(std::move(manifest));
    left = left.subspan(batch.size());
  }
  return chunks;
}

}  // namespace sw
