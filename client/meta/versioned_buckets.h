// In a bucket with versioning, S3 keeps an object's versions in the directory KEY.versions, whose entry names the
// newest. Under KEY itself there is at most a version from while versioning was off. This shows such a bucket as S3
// does: each key's newest version under its name, and nothing else. Only S3 can change it. Private to this directory.
#pragma once

#include <map>

#include "client/meta/filer.h"
#include "common/base/mutex.h"

namespace sw {

// Safe from any thread.
class VersionedBuckets {
 public:
  // Filer's calls of these names, which show what is stored.
  struct Store {
    std::function<Result<Entry>(const FilerPath&)> lookup;
    std::function<std::function<Result<Entry>()>(const FilerPath&)> start_lookup;
    std::function<Result<DirectoryPage>(const FilerPath&, const ListQuery&)> list;
  };

  // The references must outlive it.
  VersionedBuckets(Store store, const FilerSettings& settings, const Clock& clock)
      : store_(std::move(store)), settings_(settings), clock_(clock) {}

  // As Filer's. Elsewhere, they show what is stored.
  Result<Entry> lookup(const FilerPath& path);
  Result<DirectoryPage> list(const FilerPath& directory, const ListQuery& query);

  // By what those two have last seen of the bucket, so it does not wait.
  Status check_writable(const FilerPath& path);

  // What an event about a directory of versions means for the name that is shown.
  std::optional<Event> translate(const Event& event) const;

 private:
  struct Bucket {
    bool versioned = false;
    Instant expires;
    Instant quiet_until = Instant::min();
  };

  // What is stored for one name.
  struct Key {
    std::optional<Entry> plain;
    std::optional<Entry> versions;

    bool has_newer_version() const;
  };
  using Keys = std::map<std::string, Key>;

  Result<bool> is_versioned(const FilerPath& directory);
  bool is_bookkeeping(const FilerPath& directory, const Entry& entry) const;
  Result<Keys> keys_in(const FilerPath& directory, DirectoryPage page, const std::string& after) const;
  Result<std::vector<Entry>> newest_of(const FilerPath& directory, Keys keys);

  const Store store_;
  const FilerSettings& settings_;
  const Clock& clock_;

  Mutex mutex_;
  std::map<FilerPath, Bucket> buckets_ SW_GUARDED_BY(mutex_);
};

}  // namespace sw
