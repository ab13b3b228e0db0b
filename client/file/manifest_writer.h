// The filer folds a long chunk list into manifests by itself, but stores those as its rules say, whatever the mount's
// options and the file's TTL. A file could then be lost with one server, or when a manifest expires. And an older filer
// waits until the list is so long that each commit takes a tenth of a second. So the mount folds the list first.
#pragma once

#include <vector>

#include "client/chunks/uploader.h"

namespace sw {

// Whether a filer may fold this list.
bool is_due_for_manifests(const std::vector<Chunk>& chunks);

// Leaves the filer nothing to fold that it would store wrongly. `listed` is what the stored entry has, with its
// manifests expanded.
Status fold_into_manifests(std::vector<Chunk>& chunks, const std::vector<Chunk>& listed, Uploader& uploader,
                           const UploadTarget& target);

}  // namespace sw
