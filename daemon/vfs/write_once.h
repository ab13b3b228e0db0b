#pragma once

#include <memory>

#include "client/file/content_editor.h"
#include "client/meta/filer.h"
#include "client/meta/path_rules.h"
#include "common/base/mutex.h"

namespace sw {

// Write-once (WORM) files. The filer's gRPC interface enforces nothing, so each mount seals files and refuses to change
// them. The filer's rules are read only where an answer depends on them, and kept for a second. Safe from any thread.
class WriteOnce {
 public:
  // What they refer to must outlive it.
  WriteOnce(Filer& filer, ContentEditor::Tools tools) : filer_(filer), tools_(tools) {}

  // If not, check() succeeds.
  static bool may_apply_to(const Metadata& metadata) {
    return metadata.sealed_at != WallTime() || metadata.retained_until != 0;
  }

  // kNotPermitted if what is at `path` is under S3 retention, or is sealed and its rule's retention has not ended.
  Status check(const FilerPath& path, const Metadata& metadata);

  // The same for what a rule covers below a directory that is to be renamed, since the filer's rename drops seals.
  Status check_below(const FilerPath& directory);

  // For after a chmod: seals a file that nobody may write any more, if a rule applies to it. True if it did.
  Result<bool> seal_if_read_only(const FilerPath& path, Metadata& metadata);

  // PathRules::ttl, by the same copy of the rules.
  Result<std::chrono::seconds> ttl_by_rule(const FilerPath& path);

 private:
  // Null if they can't be understood. Seals then hold for ever, and nothing new is sealed.
  Result<std::shared_ptr<const PathRules>> rules();
  Result<std::shared_ptr<const PathRules>> read_rules();

  Filer& filer_;
  const ContentEditor::Tools tools_;

  Mutex mutex_;
  std::shared_ptr<const PathRules> rules_ SW_GUARDED_BY(mutex_);
  Instant rules_expire_at_ SW_GUARDED_BY(mutex_) = Instant::min();
};

}  // namespace sw
