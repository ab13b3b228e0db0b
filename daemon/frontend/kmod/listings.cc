#include "daemon/frontend/kmod/listings.h"

namespace sw::kmod {
namespace {

constexpr std::size_t kMaxBatches = 1024;  // of each kind
constexpr std::size_t kMaxPages = 8;

// For a directory that changes while it is listed, where most of a full page would be thrown away.
constexpr std::uint32_t kShortPage = 128;

}  // namespace

Status Listings::list(const InodePtr& directory, std::uint64_t index, Reply& reply) {
  if (directory->node().kind() != FileKind::kDirectory) return fail(Errc::kNotDirectory, "that is not a directory");
  // The filer lists a missing directory as an empty one.
  if (index == 0) SW_TRY(vfs_.revalidate(directory->node()));
  const std::optional<std::string> resume = index == 0 ? "" : name_before(directory->id(), index);
  std::uint64_t to_skip = resume ? 0 : index;
  Batch batch{directory->id(), index, resume.value_or("")};

  // An empty batch would end the listing.
  for (std::string after = resume.value_or(""); batch.names.empty() && reply.header().at_end == 0;) {
    SW_ASSIGN(const auto page, page_after(*directory, after, index == 0));
    auto entry = std::ranges::upper_bound(page->entries, after, {}, &Entry::name);
    for (; entry != page->entries.end() && to_skip > 0; ++entry, --to_skip) batch.after = entry->name;
    for (; entry != page->entries.end() && batch.names.size() < kMaxEntriesPerReply; ++entry) {
      SW_ASSIGN(const Attributes attributes, vfs_.adopt(directory->id(), *entry, page->asked_at));
      SW_ASSIGN(const InodePtr inode, paths_.bind({directory, entry->name}, attributes));
      inode->offered_size(attributes.size);
      reply.add_entry(entry->name, inode->number(), attributes);
      batch.names.push_back(entry->name);
    }
    reply.header().at_end = entry == page->entries.end() && !page->more ? 1 : 0;
    after = page->last_name;
  }
  if (!batch.names.empty()) remember(std::move(batch));
  return {};
}

// Listers that started at different times number the names differently. The one that is asking has not come back to its
// last batch yet, and was most likely served last. It may have had no room for any of that batch.
std::optional<std::string> Listings::name_before(NodeId directory, std::uint64_t index) {
  const auto holds = [&](const Batch& batch) {
    return batch.directory == directory && index >= batch.first_index &&
           index - batch.first_index <= batch.names.size();
  };
  const MutexLock lock(mutex_);
  if (const auto batch = std::ranges::find_if(waiting_, holds); batch != waiting_.end()) {
    resumed_.splice(resumed_.begin(), waiting_, batch);
    if (resumed_.size() > kMaxBatches) resumed_.pop_back();
  }
  const auto batch = std::ranges::find_if(resumed_, holds);
  if (batch == resumed_.end()) return std::nullopt;
  return index == batch->first_index ? batch->after : batch->names[index - batch->first_index - 1];
}

void Listings::remember(Batch batch) {
  const MutexLock lock(mutex_);
  waiting_.push_front(std::move(batch));
  if (waiting_.size() > kMaxBatches) waiting_.pop_back();
}

// The module keeps every name that it is shown, so a page is used only while nothing in the directory has changed.
Result<std::shared_ptr<const ListingPage>> Listings::page_after(const Inode& directory, const std::string& name,
                                                                bool anew) {
  std::optional<std::uint32_t> limit;
  MutexLock lock(mutex_);
  const auto cached = std::ranges::find_if(pages_, [&](const CachedPage& entry) {
    return entry.directory == directory.id() && entry.after <= name &&
           (name < entry.page->last_name || !entry.page->more);
  });
  if (cached != pages_.end() && !anew) {
    const Instant asked_at = cached->page->asked_at;
    const bool changed = directory.pushed_at.load() >= asked_at || directory.node().names_changed_since(asked_at);
    if (!changed && vfs_.clock().now() < asked_at + kCacheLifetime) return cached->page;
    limit = kShortPage;
  }
  lock.unlock();

  SW_ASSIGN(auto fetched, vfs_.list(directory.id(), name, limit));
  auto page = std::make_shared<const ListingPage>(std::move(fetched));
  lock.lock();
  pages_.push_front({directory.id(), name, page});
  if (pages_.size() > kMaxPages) pages_.pop_back();
  return page;
}

}  // namespace sw::kmod
