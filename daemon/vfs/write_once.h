// Write-once (WORM) files. The filer's gRPC interface enforces nothing, so each mount seals files and refuses to change
// them. These ask the filer for its rules only where the answer depends on them.
#pragma once

#include "daemon/filer/filer.h"

namespace sw {

inline bool is_sealed(const Metadata& metadata) {
  return metadata.sealed_at != WallTime();
}

// kNotPermitted if what is at `path` is sealed, and a rule's retention or S3's has not ended.
Status check_not_retained(Filer& filer, const FilerPath& path, const Metadata& metadata, WallTime now);

// The same for everything below a folder that is to be renamed, since the filer's rename drops seals.
Status check_nothing_retained_below(Filer& filer, const FilerPath& folder, WallTime now);

// For after a chmod: seals a file that nobody may write any more, if a rule applies to it.
Status seal_if_read_only(Filer& filer, const FilerPath& path, Metadata& metadata, WallTime now);

}  // namespace sw
