#include "daemon/frontend/kmod/inodes.h"

#include <unistd.h>

#include "common/base/hash.h"

namespace sw::kmod {
namespace {

constexpr std::size_t kMaxDirectories = 16;
constexpr Duration kReaderTimeout = std::chrono::seconds(3);

std::uint64_t end_of_page(std::uint64_t offset) {
  static const auto page = static_cast<std::uint64_t>(::sysconf(_SC_PAGESIZE));
  return (offset + page - 1) / page * page;
}

template <typename Map>
void erase_if_expired(Map& map, typename Map::key_type key) {
  if (const auto found = map.find(key); found != map.end() && found->second.expired()) map.erase(found);
}

}  // namespace

Inode::Inode(NodeRef node, InodeNumber number, handover::StateStore* store)
    : node_(std::move(node)), number_(number), slot_(store) {
  handover::SavedModuleInode saved;
  saved.set_directory(node_.kind() == FileKind::kDirectory);
  save(slot_, raw(number), saved);
}

void Inode::told_size(std::uint64_t size) {
  const MutexLock lock(mutex_);
  latest_size_ = largest_size_ = size;
}

void Inode::offered_size(std::uint64_t size) {
  const MutexLock lock(mutex_);
  // A truncate may have overtaken the reply, and the module then keeps the size from that.
  latest_size_ = std::min(size, node_.size());
  largest_size_ = std::max(largest_size_, latest_size_);
}

void Inode::size_unknown() {
  const MutexLock lock(mutex_);
  largest_size_ = kMaxFileSize;
}

bool Inode::thinks_longer_than(std::uint64_t size) const {
  const MutexLock lock(mutex_);
  return latest_size_ > size;
}

// It never reads past the page in which it takes a file to end.
bool Inode::explains_overread(ByteRange range, std::uint64_t size) const {
  const MutexLock lock(mutex_);
  return range.end() > end_of_page(size) && range.end() <= end_of_page(largest_size_);
}

void Inode::read_to(std::uint64_t end) {
  const MutexLock lock(mutex_);
  read_end_ = std::max(read_end_, end);
}

std::uint64_t Inode::read_end() const {
  const MutexLock lock(mutex_);
  return read_end_;
}

bool Inode::expects_read_at(std::uint64_t offset, Instant now) {
  const MutexLock lock(mutex_);
  if (offset != read_end_ || offset >= latest_size_) return false;
  if (!reader_came_at_) reader_came_at_ = now;
  return now < *reader_came_at_ + kReaderTimeout;
}

Inode::Writer Inode::writer() const {
  const MutexLock lock(mutex_);
  return writer_ ? *writer_ : Writer{};
}

bool Inode::writing() const {
  const MutexLock lock(mutex_);
  return writer_ && writer_->open;
}

void Inode::writer_seen(std::string_view path, Instant now) {
  const MutexLock lock(mutex_);
  if (!writer_ || !writer_->open) writer_ = std::make_unique<Writer>(Writer{.open = true});
  writer_->path = path;
  writer_->last_seen = now;
}

void Inode::wrote(ByteRange range) {
  const MutexLock lock(mutex_);
  latest_size_ = std::max(latest_size_, range.end());
  largest_size_ = std::max(largest_size_, range.end());
  writer_->in_sequence &= writer_->end.value_or(range.offset) == range.offset;
  writer_->end = range.end();
}

void Inode::writer_moved() {
  const MutexLock lock(mutex_);
  if (writer_) writer_->path.clear();
}

void Inode::writer_closed() {
  const MutexLock lock(mutex_);
  if (writer_) writer_->open = false;
}

void Inode::named_in(const InodePtr& directory) {
  // Only hard links are in several at once.
  const std::size_t kept = node_.links() > 1 ? kMaxDirectories - 1 : 0;
  const MutexLock lock(mutex_);
  std::erase_if(directories_,
                [&](const auto& known) { return !known.owner_before(directory) && !directory.owner_before(known); });
  if (directories_.size() > kept)
    directories_.erase(directories_.begin(), directories_.end() - static_cast<std::ptrdiff_t>(kept));
  directories_.emplace_back(directory);
}

std::vector<InodePtr> Inode::directories() const {
  std::vector<InodePtr> directories;
  const MutexLock lock(mutex_);
  for (const auto& known : directories_) {
    if (InodePtr directory = known.lock()) directories.push_back(std::move(directory));
  }
  return directories;
}

Inodes::Inodes(Vfs& vfs, handover::StateStore& store)
    : vfs_(vfs), store_(store), root_(std::make_shared<Inode>(*vfs.node(kRootNode), kRootNumber, nullptr)) {
  by_node_.emplace(kRootNode, root_);
  by_number_.emplace(kRootNumber, root_);
}

Result<Inodes::Adopted> Inodes::adopt(const Attributes& found) {
  SW_ASSIGN(const auto node, vfs_.node(found.node));
  InodeNumber number{found.inode};
  const InodePtr rival = holder_of(number);
  const bool succeeds = rival && rival->id() != node.id() && !find(node.id()) && has_become(rival->node(), node);

  const MutexLock lock(mutex_);
  if (InodePtr known = by_node_[node.id()].lock()) {
    vfs_.forget(node.id());
    return Adopted{std::move(known)};
  }
  while (!succeeds && !by_number_[number].expired()) {
    const auto created = static_cast<std::uint64_t>(node.created());
    number = InodeNumber{usable_inode(stable_hash("", {raw(number), created}))};
  }
  InodePtr made(new Inode(node, number, &store_),
                [this](const Inode* inode) { drop(*std::unique_ptr<const Inode>(inode)); });
  by_node_[node.id()] = by_number_[number] = made;
  return Adopted{std::move(made), succeeds};
}

InodePtr Inodes::find(NodeId id) const {
  const MutexLock lock(mutex_);
  const auto found = by_node_.find(id);
  return found == by_node_.end() ? nullptr : found->second.lock();
}

std::vector<InodePtr> Inodes::all() const {
  std::vector<InodePtr> inodes;
  const MutexLock lock(mutex_);
  for (const auto& [id, weak] : by_node_) {
    if (InodePtr inode = weak.lock()) inodes.push_back(std::move(inode));
  }
  return inodes;
}

InodePtr Inodes::holder_of(InodeNumber number) const {
  const MutexLock lock(mutex_);
  const auto found = by_number_.find(number);
  return found == by_number_.end() ? nullptr : found->second.lock();
}

bool Inodes::has_become(const NodeRef& earlier, const NodeRef& later) {
  // The module keeps the size that it has.
  return vfs_.is_renamed_to(earlier, later) && (earlier.kind() != FileKind::kRegular || earlier.size() == later.size());
}

void Inodes::drop(const Inode& inode) {
  const MutexLock lock(mutex_);
  erase_if_expired(by_node_, inode.id());
  erase_if_expired(by_number_, inode.number());
  vfs_.forget(inode.id());
}

}  // namespace sw::kmod
