#include "tests/simulator/fake_store.h"

#include <google/protobuf/util/message_differencer.h>

#include "common/base/interrupt.h"
#include "common/base/interval_map.h"

namespace sw::sim {
namespace {

using Expected = google::protobuf::Map<std::string, std::string>;

Error not_found(const FilerPath& path) {
  return fail(Errc::kNotFound, "no entry at {}", path);
}

bool is_directory(const Entry& entry) {
  return entry.metadata.kind == FileKind::kDirectory;
}

bool has_keys(const Entry& entry, const Expected& expected) {
  const Expected& actual = entry.stored->message.extended();
  return std::ranges::all_of(expected, [&](const auto& key) {
    const auto found = actual.find(key.first);
    return key.second == (found == actual.end() ? "" : found->second);
  });
}

bool meets(const Entry& entry, const filer_pb::WriteCondition::Clause& clause) {
  if (clause.kind() == filer_pb::WriteCondition::IF_ENTRY_EQUAL) {
    return google::protobuf::util::MessageDifferencer::Equals(entry.stored->message, clause.expected_entry());
  }
  std::multiset<std::string> ids;
  for (const Chunk& chunk : entry.content.chunks) ids.insert(chunk.id.str());
  return ids == std::multiset(clause.fids().begin(), clause.fids().end());
}

void drop_covered_chunks(std::vector<Chunk>& chunks) {
  std::vector<Chunk> by_age = chunks;
  std::ranges::sort(by_age, {}, &Chunk::stamp);
  IntervalMap<FileId> top;
  for (const Chunk& chunk : by_age) top.assign(chunk.range, chunk.id);
  std::set<FileId> visible;
  top.for_each({0, kMaxFileSize}, [&](const auto& piece) { return visible.insert(piece.source), true; });
  std::erase_if(chunks, [&](const Chunk& chunk) { return !visible.contains(chunk.id); });
}

}  // namespace

// The current filer keeps calls about one path apart. The store's mutex is held when it begins and when it ends.
class FakeStore::PathLock {
 public:
  PathLock(FakeStore& store, MutexLock& lock, std::vector<FilerPath> paths) SW_NO_THREAD_SAFETY_ANALYSIS
      : store_(store),
        paths_(std::move(paths)) {
    if (store_.release_ == Release::kOldest) paths_.clear();
    while (std::ranges::find_first_of(paths_, store_.locked_paths_) != paths_.end()) store_.unlocked_.wait(lock);
    store_.locked_paths_.insert(paths_.begin(), paths_.end());
  }
  PathLock(const PathLock&) = delete;
  PathLock& operator=(const PathLock&) = delete;
  ~PathLock() {
    for (const FilerPath& path : paths_) store_.locked_paths_.erase(path);
    store_.unlocked_.notify_all();
  }

 private:
  FakeStore& store_;
  std::vector<FilerPath> paths_;
};

FakeStore::FakeStore(Release release, Duration deletion_delay, std::function<void()> between_steps)
    : release_(release), deletion_delay_(deletion_delay), between_steps_(std::move(between_steps)) {}

FilerCapabilities FakeStore::capabilities() const {
  return FilerCapabilities::of_version(4, release_ == Release::kOldest ? 18 : 53);
}

HttpClient& FakeStore::volumes() {
  const MutexLock lock(mutex_);
  for (; !removed_.empty() && removed_.front().first <= system_clock().now(); removed_.pop_front()) {
    volumes_.remove(removed_.front().second);
  }
  return volumes_;
}

FakeStore::Client FakeStore::new_client() {
  const MutexLock lock(mutex_);
  return static_cast<Client>(++last_number_);
}

Assignment FakeStore::assign() {
  const MutexLock lock(mutex_);
  const FileId id{VolumeId{1}, NeedleId{++last_number_}};
  return {.id = id, .name = id.str(), .location = {{"volumes", 1}}};
}

void FakeStore::step() {
  mutex_.unlock();
  between_steps_();
  mutex_.lock();
}

std::optional<Entry> FakeStore::find(const FilerPath& path) const {
  const auto named = entries_.find({path.parent(), std::string(path.name())});
  if (named == entries_.end()) return std::nullopt;
  const auto record = link_records_.find(named->second.metadata.hard_link_id);
  Entry entry = record == link_records_.end() ? named->second : record->second;
  entry.name = path.name();
  return entry;
}

std::vector<Entry> FakeStore::children(const FilerPath& directory) const {
  std::vector<Entry> found;
  for (auto at = entries_.lower_bound({directory, ""}); at != entries_.end() && at->first.first == directory; ++at) {
    found.push_back(*find(directory.child(at->first.second)));
  }
  return found;
}

Entry FakeStore::put(const FilerPath& path, filer_pb::Entry message) {
  message.set_name(std::string(path.name()));
  if (filer_pb::FuseAttributes& attributes = *message.mutable_attributes(); release_ == Release::kOldest) {
    attributes.clear_mtime_ns();
    attributes.clear_ctime();
    attributes.clear_ctime_ns();
    attributes.clear_atime();
    attributes.clear_atime_ns();
  }
  Entry entry = decode_and_keep(std::move(message), {});
  const std::string& link = entry.metadata.hard_link_id;
  if (!link.empty()) link_records_[link] = entry;
  Entry& named = entries_[{path.parent(), entry.name}];
  if (named.metadata.hard_link_id != link) drop_link(named.metadata.hard_link_id);
  named = entry;
  return entry;
}

void FakeStore::drop_link(const std::string& id) {
  auto record = link_records_.extract(id);
  if (!record || record.mapped().metadata.links <= 1) return;
  filer_pb::Entry message = record.mapped().stored->message;
  message.set_hard_link_counter(message.hard_link_counter() - 1);
  if (release_ == Release::kCurrent) {
    const Timestamp now = Timestamp::of(system_clock().wall_time());
    message.mutable_attributes()->set_ctime(now.seconds);
    message.mutable_attributes()->set_ctime_ns(static_cast<std::int32_t>(now.nanoseconds));
  }
  link_records_[id] = decode_and_keep(std::move(message), {});
}

Status FakeStore::erase(const FilerPath& path, bool drops_link) {
  if (!children(path).empty()) return fail(Errc::kNotEmpty, "{} is not empty", path);
  step();
  const auto erased = entries_.extract({path.parent(), std::string(path.name())});
  if (erased && drops_link) drop_link(erased.mapped().metadata.hard_link_id);
  return {};
}

void FakeStore::make_parents(const FilerPath& path) {
  const FilerPath parent = path.parent();
  if (parent.is_root() || find(parent)) return;
  make_parents(parent);
  const Metadata made{.kind = FileKind::kDirectory, .created = Timestamp::of(system_clock().wall_time()).seconds};
  put(parent, encode_entry({.metadata = made}, parent.name(), {}));
}

void FakeStore::free_later(const std::vector<Chunk>& chunks, const Content& kept) {
  for (const Chunk& chunk : chunks) {
    if (std::ranges::count(kept.chunks, chunk.id, &Chunk::id) > 0) continue;
    removed_.emplace_back(system_clock().now() + deletion_delay_, chunk.id);
  }
}

void FakeStore::publish(Client client, Event event) {
  log_.push_back({system_clock().wall_time(), client, std::move(event)});
  logged_.notify_all();
}

Result<Entry> FakeStore::lookup(const FilerPath& path) {
  MutexLock lock(mutex_);
  const PathLock locked(*this, lock, {path});
  auto entry = find(path);
  if (!entry) return not_found(path);
  return *std::move(entry);
}

DirectoryPage FakeStore::list(const FilerPath& directory, const ListQuery& query) {
  const MutexLock lock(mutex_);
  DirectoryPage page;
  for (Entry& entry : children(directory)) {
    if (entry.name <= query.after || !entry.name.starts_with(query.prefix) || page.more) continue;
    entry.stored.reset();
    page.entries.push_back(std::move(entry));
    page.more = page.entries.size() >= query.limit;
  }
  return page;
}

Result<Entry> FakeStore::create(Client client, const FilerPath& path, const Entry& entry) {
  MutexLock lock(mutex_);
  const PathLock locked(*this, lock, {path});
  if (find(path)) return fail(Errc::kExists, "{} exists", path);
  step();
  Entry stored = put(path, encode_entry(entry, path.name(), {}));
  publish(client, {.after = {{path, stored.metadata}}});
  stored.stored = std::make_shared<StoredEntry>(StoredEntry{stored.stored->message, stored.stored->fingerprint, true});
  return stored;
}

Result<Entry> FakeStore::update(Client client, const FilerPath& path, const Entry& entry) {
  filer_pb::UpdateEntryRequest request;
  expect_unchanged(entry, capabilities(), request);
  MutexLock lock(mutex_);
  const PathLock locked(*this, lock, {path});
  const auto before = find(path);
  if (!before) return not_found(path);
  const auto is_met = [&](const auto& clause) { return meets(*before, clause); };
  if (!has_keys(*before, request.expected_extended()) || !std::ranges::all_of(request.condition().clauses(), is_met)) {
    return fail(Errc::kConflict, "{} has changed", path);
  }
  step();
  Entry wanted = entry;
  wanted.metadata.created = before->metadata.created;
  if (release_ == Release::kCurrent && before->metadata.inode != 0) wanted.metadata.inode = before->metadata.inode;
  drop_covered_chunks(wanted.content.chunks);
  Entry stored = put(path, encode_entry(wanted, path.name(), {}));
  free_later(before->content.chunks, stored.content);
  free_later(entry.content.chunks, stored.content);
  publish(client, {{{path, before->metadata}}, {{path, stored.metadata}}});
  return stored;
}

Result<bool> FakeStore::remove(Client client, const FilerPath& path, bool frees_data, const Metadata* expected) {
  filer_pb::DeleteEntryRequest request;
  if (expected != nullptr) expect_unchanged(*expected, capabilities(), request);
  MutexLock lock(mutex_);
  const PathLock locked(*this, lock, {path});
  const auto entry = find(path);
  if (!entry || !has_keys(*entry, request.expected_extended())) return false;
  if (expected != nullptr && entry->metadata.modified.seconds > request.if_not_modified_after()) return false;
  SW_TRY(erase(path, true));
  if (frees_data && entry->metadata.links <= 1) free_later(entry->content.chunks);
  publish(client, {.before = {{path, entry->metadata}}});
  return true;
}

Status FakeStore::rename(Client client, const FilerPath& from, const FilerPath& to, std::size_t writes) {
  MutexLock lock(mutex_);
  const PathLock locked(*this, lock, {from, to});
  const auto entry = find(from);
  if (!entry) return not_found(from);
  Renaming renaming{writes};
  SW_TRY(move(from, *entry, to, renaming));
  free_later(renaming.garbage);
  for (Event& event : renaming.events) publish(client, std::move(event));
  return {};
}

Status FakeStore::move(const FilerPath& from, const Entry& entry, const FilerPath& to, Renaming& renaming) {
  const auto may_write = [&]() -> Status {
    if (renaming.writes_left-- == 0) return Error{Errc::kUnavailable, "the rename was cut off"};
    return {};
  };
  const auto target = find(to);
  if (target && is_directory(*target) != is_directory(entry)) {
    return fail(is_directory(entry) ? Errc::kNotDirectory : Errc::kIsDirectory, "{} is of another kind", to);
  }
  filer_pb::Entry message = entry.stored->message;
  if (target && release_ == Release::kCurrent) {
    SW_TRY(may_write());
    if (const Status erased = erase(to, true); !erased) return Error{Errc::kIo, erased.error().message};
  } else if (target) {
    message.mutable_attributes()->set_crtime(target->metadata.created);
  }
  step();
  SW_TRY(may_write());
  make_parents(to);
  const Entry moved = put(to, std::move(message));
  if (target) {
    for (const Chunk& chunk : target->content.chunks) {
      if (std::ranges::count(moved.content.chunks, chunk.id, &Chunk::id) == 0) renaming.garbage.push_back(chunk);
    }
    if (release_ == Release::kOldest) free_later(std::exchange(renaming.garbage, {}));
    renaming.events.push_back({.before = {{to, target->metadata}}});
  }
  renaming.events.push_back({{{from, entry.metadata}}, {{to, moved.metadata}}});
  for (const Entry& child : children(from)) SW_TRY(move(from.child(child.name), child, to.child(child.name), renaming));
  SW_TRY(may_write());
  const Status erased = erase(from, false);
  return erased ? erased : Error{Errc::kIo, erased.error().message};
}

std::string FakeStore::read_value(std::string_view key) {
  const MutexLock lock(mutex_);
  const auto found = values_.find(key);
  return found == values_.end() ? "" : found->second;
}

void FakeStore::write_value(std::string_view key, std::string_view value) {
  const MutexLock lock(mutex_);
  values_[std::string(key)] = value;
}

Result<LockAnswer> FakeStore::try_lock(const LockRequest& request) {
  const MutexLock lock(mutex_);
  const WallTime now = system_clock().wall_time();
  Lock& held = locks_[std::string(request.name)];
  const bool is_free = held.ends < now;
  if (request.token.empty() && !is_free) return LockAnswer{.holder = held.owner};
  // The current filer knows a renewal that is repeated because its answer was lost.
  const bool repeated = release_ == Release::kCurrent && !request.token.empty() && request.token == held.previous_token;
  if (!request.token.empty() && (is_free || (request.token != held.token && !repeated))) {
    return fail(Errc::kStale, "the lock {} has been lost", request.name);
  }
  if (!repeated) held = {std::to_string(++last_number_), std::string(request.token), std::string(request.owner)};
  held.ends = now + request.lease;
  return LockAnswer{.token = held.token};
}

std::optional<FakeStore::Logged> FakeStore::next_event(WallTime since, Duration timeout) {
  MutexLock lock(mutex_);
  const auto has_one = [&]() SW_REQUIRES(mutex_) { return !log_.empty() && log_.back().time > since; };
  if (!logged_.wait_for(lock, current_interrupt(), timeout, has_one)) return std::nullopt;
  return *std::ranges::upper_bound(log_, since, {}, &Logged::time);
}

}  // namespace sw::sim
