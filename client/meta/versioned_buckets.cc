#include "client/meta/versioned_buckets.h"

#include <deque>

#include "common/base/log.h"

namespace sw {
namespace {

constexpr std::string_view kVersionsSuffix = ".versions";

constexpr Duration kBucketLifetime = std::chrono::seconds(1);
constexpr Duration kBetweenRefusalWarnings = std::chrono::minutes(1);
constexpr std::size_t kMaxKnownBuckets = 4096;
constexpr std::size_t kMaxVersionLookups = 32;

// The newest version can be deleted between the two lookups that lead to it.
constexpr int kMaxVersionAttempts = 3;

bool holds_versions(std::string_view name, const Metadata& metadata) {
  return metadata.kind == FileKind::kDirectory && name.ends_with(kVersionsSuffix);
}

std::string key_of(std::string_view versions_name) {
  return std::string(versions_name.substr(0, versions_name.size() - kVersionsSuffix.size()));
}

FilerPath versions_of(const FilerPath& directory, std::string_view key) {
  return directory.child(fmt::format("{}{}", key, kVersionsSuffix));
}

Error no_such_key(const FilerPath& path) {
  return fail(Errc::kNotFound, "{} has no current version", path);
}

Result<Entry> shown_as(const FilerPath& path, Result<Entry> version) {
  if (version && version->versioning.is_delete_marker) return no_such_key(path);
  if (version) version->name = path.name();
  return version;
}

}  // namespace

// S3 allows a key beside a directory of its name, and the directory has more to show.
bool VersionedBuckets::Key::has_newer_version() const {
  return versions && check_name(versions->versioning.newest) &&
         (!plain || plain->metadata.kind != FileKind::kDirectory);
}

Result<bool> VersionedBuckets::is_versioned(const FilerPath& directory) {
  const FilerPath bucket = settings_.bucket_of(directory);
  if (bucket.is_root()) return false;
  const Instant now = clock_.now();
  if (const MutexLock lock(mutex_); buckets_.contains(bucket) && now < buckets_[bucket].expires) {
    return buckets_[bucket].versioned;
  }
  SW_ASSIGN(const auto entry, find_entry(store_, bucket));
  const MutexLock lock(mutex_);
  if (buckets_.size() >= kMaxKnownBuckets)
    std::erase_if(buckets_, [](const auto& one) { return !one.second.versioned; });
  Bucket& known = buckets_[bucket];
  known.versioned = entry && entry->versioning.is_on;
  known.expires = now + kBucketLifetime;
  return known.versioned;
}

Status VersionedBuckets::check_writable(const FilerPath& path) {
  const FilerPath bucket = settings_.bucket_of(path.parent());
  const MutexLock lock(mutex_);
  const auto known = buckets_.find(bucket);
  if (known == buckets_.end() || !known->second.versioned) return {};
  const Error refusal =
      fail(Errc::kReadOnly, "not changing {}, since its bucket has versioning; change it through S3", path);
  if (const Instant now = clock_.now(); now >= known->second.quiet_until) {
    known->second.quiet_until = now + kBetweenRefusalWarnings;
    log::warning("{}", refusal.message);
  }
  return refusal;
}

bool VersionedBuckets::is_bookkeeping(const FilerPath& directory, const Entry& entry) const {
  return holds_versions(entry.name, entry.metadata) ||
         (entry.name == kUploadsDirectory && settings_.is_bucket(directory));
}

Result<Entry> VersionedBuckets::lookup(const FilerPath& path) {
  const FilerPath directory = path.parent();
  SW_ASSIGN(const bool versioned, is_versioned(directory));
  if (!versioned) return store_.lookup(path);
  for (int attempts = 1;; ++attempts) {
    Key key;
    SW_ASSIGN(key.plain, find_entry(store_, path));
    if (key.plain && is_bookkeeping(directory, *key.plain)) key.plain.reset();
    const FilerPath versions = versions_of(directory, path.name());
    SW_ASSIGN(key.versions, find_entry(store_, versions));
    if (!key.has_newer_version()) return key.plain ? shown_as(path, *std::move(key.plain)) : no_such_key(path);
    auto version = store_.lookup(versions.child(key.versions->versioning.newest));
    if (!version.failed_with(Errc::kNotFound) || attempts == kMaxVersionAttempts)
      return shown_as(path, std::move(version));
  }
}

Result<DirectoryPage> VersionedBuckets::list(const FilerPath& directory, const ListQuery& query) {
  SW_ASSIGN(const bool versioned, is_versioned(directory));
  if (!versioned || !query.prefix.empty()) return store_.list(directory, query);
  // A caller goes on after the last entry, so only the last page may be empty.
  for (ListQuery next = query;;) {
    SW_ASSIGN(DirectoryPage stored, store_.list(directory, next));
    const bool more = stored.more && !stored.entries.empty();
    const std::string after = std::exchange(next.after, more ? stored.entries.back().name : "");
    SW_ASSIGN(Keys keys, keys_in(directory, std::move(stored), after));
    SW_ASSIGN(auto entries, newest_of(directory, std::move(keys)));
    if (!entries.empty() || !more) return DirectoryPage{std::move(entries), more};
  }
}

// The keys from after `after` up to the page's last name.
Result<VersionedBuckets::Keys> VersionedBuckets::keys_in(const FilerPath& directory, DirectoryPage page,
                                                         const std::string& after) const {
  Keys keys;
  // KEY.versions sorts later than KEY.txt. So a key that begins the last name can have its versions on a later page.
  const std::string last = page.more && !page.entries.empty() ? page.entries.back().name : "";
  for (std::size_t length = 1; length <= last.size(); ++length) {
    const std::string key = last.substr(0, length);
    if (key <= after || std::string_view(last).substr(length) >= kVersionsSuffix || !check_name(key)) continue;
    SW_ASSIGN(auto versions, find_entry(store_, versions_of(directory, key)));
    if (versions) page.entries.push_back(*std::move(versions));
  }
  for (Entry& entry : page.entries) {
    if (!is_bookkeeping(directory, entry)) {
      Key& key = keys[entry.name];
      key.plain = std::move(entry);
    } else if (holds_versions(entry.name, entry.metadata)) {
      const std::string key = key_of(entry.name);
      if (key > after && check_name(key)) keys[key].versions = std::move(entry);
    }
  }
  return keys;
}

Result<std::vector<Entry>> VersionedBuckets::newest_of(const FilerPath& directory, Keys keys) {
  std::vector<Entry> entries;
  Status status;
  std::deque<std::function<Result<Entry>()>> started;
  auto ahead = keys.begin();
  for (auto& [name, key] : keys) {
    // Each lookup that is started must be waited for, even after a failure.
    for (; status && ahead != keys.end() && started.size() < kMaxVersionLookups; ++ahead) {
      if (!ahead->second.has_newer_version()) continue;
      const FilerPath versions = versions_of(directory, ahead->first);
      started.push_back(store_.start_lookup(versions.child(ahead->second.versions->versioning.newest)));
    }
    if (!key.has_newer_version()) {
      if (key.plain && !key.plain->versioning.is_delete_marker) entries.push_back(*std::move(key.plain));
      continue;
    }
    if (started.empty()) break;
    auto version = started.front()();
    started.pop_front();
    const FilerPath path = directory.child(name);
    auto shown = version || !status ? shown_as(path, std::move(version)) : lookup(path);
    if (!shown && !shown.failed_with(Errc::kNotFound)) status = shown.error();
    if (shown) entries.push_back(*std::move(shown));
  }
  SW_TRY(status);
  return entries;
}

std::optional<Event> VersionedBuckets::translate(const Event& event) const {
  const Event::Side& side = event.after ? *event.after : *event.before;
  const FilerPath directory = side.path.parent();
  if (!holds_versions(side.path.name(), side.metadata) || settings_.bucket_of(directory).is_root()) return std::nullopt;
  const std::string key = key_of(side.path.name());
  if (!check_name(key)) return std::nullopt;
  // Something else is there now, which matches no file that is known.
  return Event{.after = Event::Side{directory.child(key), {}}};
}

}  // namespace sw
