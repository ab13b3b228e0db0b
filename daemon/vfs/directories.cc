#include "daemon/vfs/directories.h"

#include <condition_variable>
#include <map>

#include "common/base/interrupt.h"
#include "common/base/mutex.h"

namespace sw {
namespace {

constexpr std::uint64_t kDotEntries = 2;

// For when memory is short.
constexpr std::uint32_t kShortPage = 32;
constexpr std::uint64_t kShortPageBytes = 16 * kKiB;

// Otherwise, a page takes at most this part of the memory.
constexpr std::uint64_t kPagesInBudget = 32;

constexpr std::size_t kMaxClosedListings = 64;

}  // namespace

struct Directories::NextPage {
  std::string after;
  Mutex mutex;
  std::condition_variable_any arrived;
  std::optional<Result<ListingPage>> page SW_GUARDED_BY(mutex);
};

// Entries are indexed in the order in which this handle first saw them.
// The mutex is held for the whole of a read, and guards all that changes.
struct Directories::Listing {
  std::shared_ptr<Node> directory;
  std::uint64_t parent_inode = 0;

  Mutex mutex;
  std::optional<ListingPage> page;
  std::shared_ptr<NextPage> next;
  bool slow = false;  // a page that was fetched ahead has failed or grown old
  std::uint64_t first_index = 0;
  std::map<std::uint64_t, std::string> resume_after = {{0, ""}};  // for the first index of each page
  handover::SavedListing last_reply;
  handover::Slot slot;

  handover::SavedListing as_saved(std::uint64_t from_index) const {
    handover::SavedListing saved;
    saved.set_directory(raw(directory->id()));
    saved.set_parent_inode(parent_inode);
    saved.set_first_index(from_index);
    return saved;
  }

  std::uint64_t end_index() const { return first_index + page->entries.size(); }
  bool covers(std::uint64_t index) const {
    return page && index >= first_index && (index < end_index() || !page->more);
  }
};

Directories::Directories(Tree& tree, HiddenFiles& hidden, Filer& filer, const Clock& clock,
                         const handover::RestoredState& restored_state)
    : tree_(tree),
      hidden_(hidden),
      filer_(filer),
      clock_(clock),
      store_(restored_state.store),
      listings_(restored_state.numbers_from()) {
  for (const auto& [number, saved] : restored_state.saved.listings) {
    const auto directory = tree_.nodes().node(NodeId{saved.directory()});
    if (!directory) continue;
    auto listing = std::make_shared<Listing>();
    listing->directory = *directory;
    listing->parent_inode = saved.parent_inode();
    std::uint64_t index = saved.first_index();
    for (const std::string& name : saved.resume_after()) listing->resume_after[index++] = name;
    listing->slot = handover::Slot(store_);
    handover::save(listing->slot, number, saved);
    listings_.restore(HandleId{number}, std::move(listing));
  }
}

Directories::~Directories() = default;

Result<HandleId> Directories::open(NodeId id) {
  SW_ASSIGN(const auto node, tree_.nodes().node(id));
  // The filer lists a missing directory as an empty one.
  if (tree_.must_check_at_open(*node)) SW_TRY(tree_.refresh(*node));
  SW_ASSIGN(const auto location, tree_.nodes().location(id));
  const auto parent = tree_.nodes().node(location.name.parent);

  auto listing = std::make_shared<Listing>();
  listing->directory = node;
  listing->parent_inode = parent ? (*parent)->inode() : node->inode();
  listing->slot = handover::Slot(store_);
  const HandleId handle = listings_.add(listing);
  handover::save(listing->slot, raw(handle), listing->as_saved(0));
  return handle;
}

// Indexes shift as names come and go, so the next daemon or handle needs the name before each that the kernel may ask
// for.
void Directories::save(HandleId handle, Listing& listing, std::uint64_t first_index, std::uint64_t end_index) {
  if (first_index == end_index) return;
  handover::SavedListing saved = listing.as_saved(first_index);
  for (std::uint64_t index = first_index; index <= end_index; ++index) {
    saved.add_resume_after(index == listing.first_index ? listing.resume_after[index]
                                                        : listing.page->entries[index - listing.first_index - 1].name);
  }
  handover::save(listing.slot, raw(handle), saved);
  listing.last_reply = std::move(saved);
}

std::optional<std::string> Directories::name_before(NodeId directory, std::uint64_t index) {
  const MutexLock lock(mutex_);
  const auto found = std::ranges::find_if(closed_, [&](const handover::SavedListing& reply) {
    return reply.directory() == raw(directory) && index > reply.first_index() &&
           std::cmp_less(index - reply.first_index(), reply.resume_after_size());
  });
  if (found == closed_.end()) return std::nullopt;
  return found->resume_after(static_cast<int>(index - found->first_index()));
}

Result<std::vector<DirectoryItem>> Directories::read(HandleId handle, std::uint64_t position, bool with_nodes,
                                                     const ReserveItem& reserve) {
  SW_ASSIGN(const auto listing, listings_.find(handle));
  const MutexLock lock(listing->mutex);
  if (position == 0) {
    listing->page.reset();
    listing->next.reset();
    listing->resume_after = {{0, ""}};
  }
  if (position > kDotEntries && !listing->page && listing->resume_after.size() == 1) {
    const std::uint64_t index = position - kDotEntries;
    if (auto name = name_before(listing->directory->id(), index)) listing->resume_after[index] = *std::move(name);
  }
  // Before any item is made, so that a failure can't lose the references that items carry.
  if (const Status loaded = load_page_at(*listing, std::max(position, kDotEntries) - kDotEntries); !loaded) {
    return tree_.explain_failure_in(listing->directory->id(), loaded.error());
  }

  std::vector<DirectoryItem> items;
  for (; position < kDotEntries; ++position) {
    const char* const name = position == 0 ? "." : "..";
    if (!reserve(name)) return items;
    const std::uint64_t inode = position == 0 ? listing->directory->inode() : listing->parent_inode;
    items.push_back({name, position + 1, {.inode = inode, .kind = FileKind::kDirectory}});
  }
  const std::uint64_t first_index = position - kDotEntries;
  for (; position - kDotEntries < listing->end_index(); ++position) {
    const Entry& entry = listing->page->entries[position - kDotEntries - listing->first_index];
    if (!reserve(entry.name)) break;
    items.push_back({entry.name, position + 1, describe(*listing, entry, with_nodes)});
  }
  save(handle, *listing, first_index, position - kDotEntries);
  return items;
}

void Directories::close(HandleId handle) {
  const auto listing = listings_.remove(handle);
  if (!listing || listing->last_reply.resume_after().empty()) return;
  const MutexLock lock(mutex_);
  closed_.push_front(std::move(listing->last_reply));
  if (closed_.size() > kMaxClosedListings) closed_.pop_back();
}

bool Directories::is_open(NodeId directory) const {
  bool found = false;
  listings_.for_each([&](const Listing& listing) { found |= listing.directory->id() == directory; });
  return found;
}

Status Directories::load_page_at(Listing& listing, std::uint64_t index) {
  while (!listing.covers(index)) {
    const auto [first_index, after] = *std::prev(listing.resume_after.upper_bound(index));
    SW_ASSIGN(listing.page, page_after(listing, after));
    listing.first_index = first_index;
    if (!listing.page->more) continue;
    listing.resume_after[listing.end_index()] = listing.page->last_name;
    if (!listing.slow && !tree_.meter()->nearly_full()) fetch_next(listing);
  }
  return {};
}

Result<ListingPage> Directories::page_after(Listing& listing, const std::string& name) {
  if (const auto next = std::exchange(listing.next, nullptr); next && next->after == name) {
    MutexLock lock(next->mutex);
    if (!next->arrived.wait(lock, current_interrupt(),
                            [&]() SW_REQUIRES(next->mutex) { return next->page.has_value(); }))
      return interrupted_error();
    Result<ListingPage>& page = *next->page;
    listing.slow = !page || clock_.now() > page->asked_at + kCacheLifetime / 2;
    if (!listing.slow) return std::move(page);
  }
  return fetch(listing.directory->id(), {.after = name});
}

void Directories::fetch_next(Listing& listing) {
  listing.next = std::make_shared<NextPage>();
  listing.next->after = listing.page->last_name;
  fetchers_.submit([this, directory = listing.directory->id(), wanted = std::weak_ptr(listing.next)] {
    const auto next = wanted.lock();
    if (!next) return;
    auto page = fetch(directory, {.after = next->after});
    const MutexLock lock(next->mutex);
    next->page.emplace(std::move(page));
    next->arrived.notify_all();
  });
}

Result<ListingPage> Directories::fetch(NodeId directory, ListQuery query) {
  const MemoryMeter& meter = *tree_.meter();
  if (meter.full()) query.limit = std::min(query.limit, kShortPage);
  query.enough_bytes = std::min(query.enough_bytes, meter.full() ? kShortPageBytes : meter.limit() / kPagesInBudget);
  SW_ASSIGN(const auto lock, tree_.lock_shared(directory));
  const Instant asked_at = clock_.now();
  SW_ASSIGN(DirectoryPage listed, filer_.list(lock.path(), query));
  std::string last_name = listed.entries.empty() ? "" : listed.entries.back().name;
  if (std::erase_if(listed.entries, [](const Entry& entry) { return is_hidden_name(entry.name); }) > 0) {
    hidden_.notice(lock.path());
  }
  std::erase_if(listed.entries, [](const Entry& entry) { return !check_name(entry.name); });

  std::uint64_t bytes = listed.entries.capacity() * sizeof(Entry);
  for (const Entry& entry : listed.entries) bytes += heap_bytes(entry);
  auto charge = std::make_shared<MemoryMeter::Charge>(tree_.meter());
  charge->set(bytes);
  tree_.make_room();
  return ListingPage{std::move(listed.entries), listed.more, std::move(last_name), asked_at, std::move(charge)};
}

Attributes Directories::describe(const Listing& listing, const Entry& entry, bool with_node) {
  // Otherwise the kernel would learn a name that has since been removed or renamed here.
  if (with_node && !tree_.meter()->full() && clock_.now() < listing.page->asked_at + kCacheLifetime &&
      !listing.directory->names_changed_since(listing.page->asked_at)) {
    if (const auto adopted = tree_.adopt(listing.directory->id(), entry, listing.page->asked_at)) return *adopted;
  }
  return {.inode = inode_number(entry, listing.directory->inode()), .kind = entry.metadata.kind};
}

}  // namespace sw
