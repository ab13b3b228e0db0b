// The filer folds a long chunk list into manifests by itself, but stores those as its rules say, whatever the mount's
// options and the file's TTL. A file could then be lost with one server, or when a manifest expires. It also lets a
// list of large chunks grow until each commit takes a tenth of a second. So the mount folds the list first.
#pragma once

#include <vector>

#include "client/chunks/uploader.h"

namespace sw {

// Whether the filer may fold this list.
bool is_due_for_manifests(const std::vector<Chunk>& chunks, FilerCapabilities filer);

// kIfMisplaced leaves the list to a filer that would store its manifests as the file's data is stored.
enum class Fold { kIfMisplaced, kAlsoForSpeed };

// `listed` is what the stored entry has, with its manifests expanded.
Result<std::vector<Chunk>> fold_into_manifests(std::vector<Chunk> chunks, const std::vector<Chunk>& listed, Fold when,
                                               Uploader& uploader, const UploadTarget& target);

Result<Chunk> store_manifest(std::span<const Chunk> members, Uploader& uploader, const UploadTarget& target);

}  // namespace sw
