#include "daemon/frontend/kmod/paths.h"

#include <ranges>

namespace sw::kmod {
namespace {

constexpr std::size_t kMaxSuspects = 8;

// A node, its chunk list if that is short, and what this frontend keeps of it.
constexpr std::uint64_t kNameBytes = 2 * kNodeBytes;

// These stay even if open files have taken all the memory.
constexpr std::size_t kMinNames = 256;

Result<std::vector<std::string>> names_in(std::string_view path) {
  if (!path.starts_with('/')) return fail(Errc::kInvalid, "the module sent a path that does not start with a slash");
  std::vector<std::string> names;
  for (const auto part : std::views::split(path, '/')) {
    if (!part.empty()) names.emplace_back(part.begin(), part.end());
  }
  return names;
}

}  // namespace

Paths::Paths(Vfs& vfs, Inodes& inodes, Pusher& pusher)
    : vfs_(vfs), inodes_(inodes), pusher_(pusher), max_names_(vfs.memory_use().limit / kNameBytes) {}

Result<InodePtr> Paths::walk(std::string_view path) {
  SW_ASSIGN(auto names, names_in(path));
  InodePtr at = inodes_.root();
  for (std::string& name : names) {
    SW_ASSIGN(at, named({at, std::move(name)}));
  }
  return at;
}

Result<Paths::Slot> Paths::slot(std::string_view path) {
  const std::size_t name_start = path.rfind('/') + 1;
  if (name_start == path.size()) return fail(Errc::kInvalid, "the module sent a path with no name");
  SW_ASSIGN(InodePtr directory, walk(path.substr(0, name_start)));
  if (directory->node().kind() != FileKind::kDirectory) return fail(Errc::kNotDirectory, "that is not a directory");
  return Slot{std::move(directory), std::string(path.substr(name_start))};
}

Result<InodePtr> Paths::named(const Slot& slot) {
  if (InodePtr known = occupant(slot); known && vfs_.has_name(known->id())) return known;
  SW_ASSIGN(const auto found, lookup(slot));
  return found.first;
}

Result<Paths::Suspects> Paths::suspects(std::string_view path) {
  SW_ASSIGN(const auto names, names_in(path));
  Suspects found = {inodes_.root()};
  for (const std::string& name : names) {
    const Suspects directories = std::exchange(found, {});
    for (const InodePtr& directory : directories)
      std::ranges::copy(history({directory, name}), std::back_inserter(found));
    if (found.size() > kMaxSuspects) found.resize(kMaxSuspects);
    if (!found.empty()) continue;
    SW_ASSIGN(const auto looked_up, lookup({directories.front(), name}));
    looked_up.first->size_unknown();
    found = {looked_up.first};
  }
  return found;
}

Result<std::pair<InodePtr, Attributes>> Paths::lookup(const Slot& slot) {
  const auto found = vfs_.lookup_uncached(slot.tree_name());
  if (found.failed_with(Errc::kNotFound)) vacate(slot);
  SW_TRY(found);
  SW_ASSIGN(InodePtr inode, bind(slot, *found));
  inode->offered_size(found->size);
  return std::pair(std::move(inode), *found);
}

std::vector<InodePtr> Paths::directories_along(std::string_view path) const {
  std::vector<InodePtr> directories;
  const auto names = names_in(path);
  InodePtr at = inodes_.root();
  for (std::size_t i = 0; names && at && i < names->size(); ++i) {
    InodePtr next = occupant({at, (*names)[i]});
    if (i + 1 == names->size() || !next || !vfs_.has_name(next->id())) directories.push_back(at);
    at = std::move(next);
  }
  return directories;
}

bool Paths::pushed_since(std::string_view path, Instant then) const {
  const auto names = names_in(path);
  InodePtr at = inodes_.root();
  for (const std::string& name : names ? *names : std::vector<std::string>()) {
    if (!at || at->pushed_at.load() >= then) return true;
    at = occupant({at, name});
  }
  return false;
}

InodePtr Paths::occupant(const Slot& slot) const {
  const MutexLock lock(mutex_);
  const auto found = names_.find({slot.directory->id(), slot.name});
  if (found == names_.end() || found->second.vacant) return nullptr;
  touch(found->second);
  return found->second.objects.front();
}

Paths::Suspects Paths::history(const Slot& slot) const {
  const MutexLock lock(mutex_);
  const auto found = names_.find({slot.directory->id(), slot.name});
  if (found == names_.end()) return {};
  touch(found->second);
  return found->second.objects;
}

Result<InodePtr> Paths::bind(const Slot& slot, const Attributes& found) {
  SW_ASSIGN(const auto adopted, inodes_.adopt(found));
  // The module would bring along what it has looked up under the old path since the rename.
  if (adopted.moved && found.kind == FileKind::kDirectory) pusher_.push_now(*adopted.inode);
  bind(slot, adopted.inode);
  return adopted.inode;
}

void Paths::bind(const Slot& slot, const InodePtr& inode) {
  inode->named_in(slot.directory);
  const MutexLock lock(mutex_);
  const auto [entry, added] = names_.try_emplace({slot.directory->id(), slot.name}, Name{slot.directory});
  Name& name = entry->second;
  if (added) name.age = by_age_.add(&entry->first);
  touch(name);
  name.vacant = false;

  // Of what it led to before, the last is kept, and any that are being written.
  Suspects objects = {inode};
  for (InodePtr& earlier : name.objects) {
    const bool kept = objects.size() == 1 || (earlier->writing() && objects.size() < kMaxSuspects);
    if (earlier != inode && kept) objects.push_back(std::move(earlier));
  }
  name.objects = std::move(objects);
  if (names_.size() > (vfs_.memory_use().nearly_full ? kMinNames : max_names_)) evict();
}

void Paths::vacate(const Slot& slot) {
  const MutexLock lock(mutex_);
  if (const auto found = names_.find({slot.directory->id(), slot.name}); found != names_.end())
    found->second.vacant = true;
}

void Paths::touch(const Name& name) const {
  by_age_.touch(name.age);
}

// In batches, since each push of a directory costs the module all of that directory's names.
void Paths::evict() {
  for (std::size_t left = names_.size() / 64 + 1; left > 0; --left) {
    const auto oldest = names_.find(*by_age_.oldest());
    const Name& name = oldest->second;
    if (std::ranges::any_of(name.objects, [](const InodePtr& inode) { return inode->node().is_open(); })) {
      touch(name);
      continue;
    }
    if (!name.vacant) {
      pusher_.push(name.objects.front());
      pusher_.push(name.directory);
    }
    by_age_.remove_oldest();
    names_.erase(oldest);
  }
}

}  // namespace sw::kmod
