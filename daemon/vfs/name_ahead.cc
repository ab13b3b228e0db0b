#include "daemon/vfs/name_ahead.h"

#include <algorithm>

namespace sw {
namespace {

constexpr std::uint32_t kMaxMissThreshold = 64;
constexpr std::uint32_t kMaxPageLength = 1024;

// A page has paid for itself once this part of it has been used.
constexpr std::uint32_t kWorthwhilePart = 8;

// All that is kept here takes at most this part of the memory for names.
constexpr std::uint64_t kPartOfMemory = 8;
constexpr std::uint64_t kDirectoryBytes = 256;

// A younger file may well be a lock, or about to change again.
constexpr std::int64_t kSettledSeconds = 2;

std::uint64_t bytes_of(const Entry& entry) {
  constexpr std::uint64_t kOffsetInPage = 96;
  return kOffsetInPage + sizeof entry + heap_bytes(entry) + heap_bytes(entry.name);
}

}  // namespace

NameAhead::NameAhead(Tree& tree, Directories& directories, const VfsOptions& options, const Clock& clock)
    : tree_(tree),
      directories_(directories),
      clock_(clock),
      enabled_(options.consistency == Consistency::kRelaxed || options.read_only || !options.distributed_locks) {}

Result<Attributes> NameAhead::lookup(NodeId parent, std::string_view name) {
  if (!enabled_) return tree_.lookup(parent, name);
  const auto listed = take(parent, name);
  // The kernel asks again about a name that it has only when it needs to be sure.
  if (tree_.nodes().named({parent, std::string(name)})) return tree_.lookup(parent, name);
  if (listed && still_holds(parent, *listed)) return tree_.adopt(parent, listed->entry, listed->asked_at);

  auto found = tree_.lookup(parent, name);
  const bool watched = found && found->name_valid_for > kCacheLifetime;
  if (watched && found->kind == FileKind::kRegular && !tree_.meter()->nearly_full()) {
    if (const auto query = note_miss(parent, name)) list(parent, *query);
  }
  return found;
}

std::optional<NameAhead::Listed> NameAhead::take(NodeId parent, std::string_view name) {
  const MutexLock lock(mutex_);
  if (!positions_.contains(parent)) return std::nullopt;
  Directory& known = directory(parent);
  const auto found = known.entries.find(name);
  if (found == known.entries.end()) return std::nullopt;
  ++known.hits;
  resize(known, known.bytes - bytes_of(found->second.entry));
  return std::move(known.entries.extract(found).mapped());
}

bool NameAhead::still_holds(NodeId parent, const Listed& listed) {
  const Freshness& freshness = tree_.freshness();
  const auto holder = tree_.nodes().node(parent);
  return holder && !(*holder)->names_changed_since(listed.asked_at) && tree_.trusts(**holder) &&
         listed.asked_at > freshness.holds_if_asked_after(clock_.now()) &&
         !freshness.changed_since(listed.entry.name, listed.asked_at);
}

// Pages grow while they are used, and grow rare while they are not, as in a huge directory of which little is wanted.
std::optional<ListQuery> NameAhead::note_miss(NodeId parent, std::string_view name) {
  const MutexLock lock(mutex_);
  Directory& known = directory(parent);
  shed();
  const bool paid = known.page > 0 && known.hits >= known.page / kWorthwhilePart;
  if (++known.misses < (paid ? 1 : known.miss_threshold)) return std::nullopt;
  const bool used_up = paid && known.hits >= known.page / 2;
  known.miss_threshold = paid ? kFirstMissThreshold : std::min(4 * known.miss_threshold, kMaxMissThreshold);
  known.page = used_up ? std::min(2 * known.page, kMaxPageLength) : kFirstPage;
  known.misses = known.hits = 0;
  return ListQuery{.after = std::string(known.fits_one_page ? "" : name), .limit = known.page};
}

void NameAhead::list(NodeId parent, const ListQuery& query) {
  auto page = directories_.fetch(parent, query);
  if (!page) return;
  std::erase_if(page->entries, [&](const Entry& entry) {
    return !is_settled(entry.metadata) || tree_.nodes().named({parent, entry.name});
  });
  const MutexLock lock(mutex_);
  Directory& known = directory(parent);
  if (page->more) known.fits_one_page = false;
  for (Entry& entry : page->entries) {
    Listed& listed = known.entries[entry.name];
    resize(known, known.bytes + bytes_of(entry) - (listed.entry.name.empty() ? 0 : bytes_of(listed.entry)));
    listed = {std::move(entry), page->asked_at};
  }
  shed();
}

bool NameAhead::is_settled(const Metadata& metadata) const {
  const std::int64_t latest = std::max(metadata.modified.seconds, metadata.changed.seconds);
  return metadata.kind == FileKind::kRegular && !can_change_silently(metadata) &&
         latest <= Timestamp::of(clock_.wall_time()).seconds - kSettledSeconds;
}

NameAhead::Directory& NameAhead::directory(NodeId id) {
  const auto [position, added] = positions_.try_emplace(id);
  if (added) {
    position->second = by_use_.add(id, tree_.meter());
    resize(*position->second, kDirectoryBytes);
  }
  by_use_.touch(position->second);
  return *position->second;
}

void NameAhead::resize(Directory& directory, std::uint64_t bytes) {
  bytes_ += bytes - std::exchange(directory.bytes, bytes);
  directory.charge.set(bytes);
}

// The directory in hand stays, if need be without its entries.
void NameAhead::shed() {
  while (bytes_ > tree_.meter()->limit() / kPartOfMemory) {
    Directory& oldest = by_use_.oldest();
    if (by_use_.size() == 1) {
      oldest.entries.clear();
      return resize(oldest, kDirectoryBytes);
    }
    resize(oldest, 0);
    positions_.erase(oldest.id);
    by_use_.remove_oldest();
  }
}

}  // namespace sw
