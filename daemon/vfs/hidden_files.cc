#include "daemon/vfs/hidden_files.h"

#include <algorithm>

#include "common/base/interrupt.h"
#include "common/base/log.h"
#include "common/base/parse.h"
#include "common/base/random.h"
#include "common/base/retry.h"

namespace sw {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view kNameVersion = "v1.";
constexpr std::size_t kIdDigits = 16;
constexpr std::uint32_t kBucketsPerRound = 256;
constexpr std::size_t kMaxDirectoriesToSweep = 1024;

// The value is when the lease ends, in decimal nanoseconds on the filer's clock.
std::string mount_lease_key(std::string_view mount_id) {
  return fmt::format("sw-rdma/v1/mount/{}", mount_id);
}

std::string mount_id_in(const handover::SavedState& saved) {
  const auto found = saved.hidden.find(0);
  const bool usable =
      found != saved.hidden.end() && found->second.text().size() == kIdDigits && check_name(found->second.text());
  return usable ? found->second.text() : fmt::format("{:016x}", random_u64());
}

handover::Slot slot_with(handover::StateStore* store, std::uint64_t key, const std::string& text) {
  handover::Slot slot(store);
  handover::SavedHidden saved;
  saved.set_text(text);
  save(slot, key, saved);
  return slot;
}

}  // namespace

HiddenFiles::HiddenFiles(Tree& tree, Filer& filer, TransactionManager& transactions, Moves& moves,
                         const VfsOptions& options, const Clock& clock, const handover::RestoredState& restored_state)
    : tree_(tree),
      filer_(filer),
      transactions_(transactions),
      moves_(moves),
      options_(options),
      clock_(clock),
      store_(restored_state.store),
      mount_id_(mount_id_in(restored_state.saved)),
      saved_id_(slot_with(store_, 0, mount_id_)),
      hidden_(inherit(restored_state.saved)),
      last_number_(restored_state.numbers_from()),
      timer_("hidden-files", std::min<Duration>(options.orphan_time / 8, 10s), [this] { maintain(); }) {}

HiddenFiles::Hidden HiddenFiles::saved(NodeId node, FilerPath path) const {
  handover::Slot slot = slot_with(store_, raw(node), path.str());
  return {std::move(path), std::move(slot)};
}

// What is left out here falls to the sweep.
HiddenFiles::Table HiddenFiles::inherit(const handover::SavedState& state) const {
  std::set<std::uint64_t> open;
  for (const auto& [handle, file] : state.files) open.insert(file.node());
  Table table;
  for (const auto& [number, hidden] : state.hidden) {
    const auto node = tree_.nodes().node(NodeId{number});
    const auto path = FilerPath::parse(hidden.text());
    if (!node || !path || !is_hidden_name(path->name()) || !open.contains(number)) continue;
    // The earlier daemon may have died before it moved the file, or before the replacement came.
    const auto entry = filer_.lookup(*path);
    if (entry.failed_with(Errc::kNotFound)) continue;
    const auto origin = entry ? entry->metadata.displaced_from : std::nullopt;
    const bool comes_back = origin && filer_.lookup(*origin).failed_with(Errc::kNotFound);
    (*node)->set_hidden(!comes_back);
    tree_.nodes().set_elsewhere(NodeId{number}, comes_back ? *origin : *path);
    if (!comes_back) table.emplace(NodeId{number}, saved(NodeId{number}, *path));
  }
  return table;
}

// The filer moves nothing out of a bucket.
FilerPath HiddenFiles::directory_for(const FilerPath& path) const {
  const FilerPath bucket = filer_.settings().bucket_of(path.parent());
  return bucket.within(options_.root) ? bucket : options_.root;
}

Status HiddenFiles::lock(Transaction& transaction, const FilerPath& path) const {
  return transaction.lock_directory(directory_for(path));
}

Result<FilerPath> HiddenFiles::hide(Transaction& transaction, Node& node, const Name& name, const FilerPath& path,
                                    const Metadata& file) {
  // The file may have been opened only since the caller took its locks.
  SW_TRY(this->lock(transaction, path));
  SW_TRY(transaction.check());
  SW_TRY(renew_lease());
  MutexLock lock(mutex_);
  FilerPath hidden = next_path(path);
  hidden_.emplace(node.id(), saved(node.id(), hidden));
  lock.unlock();

  if (const Status moved = moves_.move(transaction, {path, hidden, file}); !moved) {
    lock.lock();
    hidden_.erase(node.id());
    return moved.failed_with(Errc::kNotFound) ? Error{Errc::kWouldBlock, moved.error().message} : moved.error();
  }
  mark_hidden(node, name, hidden);
  return hidden;
}

FilerPath HiddenFiles::next_path(const FilerPath& path) {
  return directory_for(path).child(fmt::format("{}{}{}.{}", kHiddenPrefix, kNameVersion, mount_id_, ++last_number_));
}

void HiddenFiles::mark_hidden(Node& node, const Name& name, const FilerPath& hidden) {
  node.set_hidden(true);
  tree_.nodes().set_elsewhere(node.id(), hidden);
  tree_.nodes().unbind(name, clock_.now());
}

Result<FilerPath> HiddenFiles::reserve(const FilerPath& path) {
  SW_TRY(renew_lease());
  const MutexLock lock(mutex_);
  FilerPath reserved = next_path(path);
  reserved_names_.emplace(reserved.name());
  return reserved;
}

void HiddenFiles::cancel(const FilerPath& reserved) {
  const MutexLock lock(mutex_);
  reserved_names_.erase(std::string(reserved.name()));
}

void HiddenFiles::adopt(Node& node, const Name& name, const FilerPath& reserved) {
  MutexLock lock(mutex_);
  hidden_.emplace(node.id(), saved(node.id(), reserved));
  lock.unlock();
  cancel(reserved);
  mark_hidden(node, name, reserved);
}

void HiddenFiles::disown(Node& node) {
  node.set_hidden(false);
  const MutexLock lock(mutex_);
  hidden_.erase(node.id());
}

Status HiddenFiles::restore(Transaction& transaction, Node& node, const FilerPath& path, const Metadata& file) {
  const auto occupant = filer_.lookup(path);
  if (occupant && !is_same_object(file, occupant->metadata)) {
    release(transaction, node);
    return {};
  }
  MutexLock lock(mutex_);
  const FilerPath hidden = hidden_.extract(node.id()).mapped().path;
  lock.unlock();
  // If this fails, the sweep puts it back, or removes it if the name has been taken.
  if (!occupant.failed_with(Errc::kNotFound)) return fail(Errc::kBusy, "the name may be taken");
  SW_TRY(moves_.move(transaction, {hidden, path, file}));
  node.set_hidden(false);
  tree_.nodes().set_elsewhere(node.id(), path);
  return {};
}

bool HiddenFiles::holds(const Node& node) const {
  const MutexLock lock(mutex_);
  return hidden_.contains(node.id());
}

// What can't be removed at once is left to the sweep.
void HiddenFiles::release(Node& node) {
  Transaction transaction(transactions_, Duration());
  release(transaction, node);
}

void HiddenFiles::release(Transaction& transaction, Node& node) {
  MutexLock lock(mutex_);
  const auto hidden = node.is_open() ? decltype(hidden_)::node_type() : hidden_.extract(node.id());
  lock.unlock();
  if (!hidden) return;
  tree_.nodes().set_elsewhere(node.id(), std::nullopt);
  // Nobody waits for this, so a stat through another link may come at any moment.
  node.begin_commit();
  if (!remove(transaction, hidden.mapped().path, *node.metadata())) notice(hidden.mapped().path.parent());
  node.lost_hidden_name(clock_.now());
}

void HiddenFiles::release_all() {
  MutexLock lock(mutex_);
  const auto all = std::exchange(hidden_, {});
  lock.unlock();
  for (const auto& [id, hidden] : all) {
    const auto node = tree_.nodes().node(id);
    Transaction transaction(transactions_, Duration());
    if (!node || !remove(transaction, hidden.path, *(*node)->metadata())) return;
  }
  const std::lock_guard lease_lock(lease_mutex_);
  if (leased_ && !filer_.write_value(mount_lease_key(mount_id_), ""))
    log::debug("the mount's lease is left to run out");
}

// Only this mount uses the name, so there is nothing to read first.
Status HiddenFiles::remove(Transaction& transaction, const FilerPath& path, const Metadata& file) {
  SW_TRY(transaction.lock_directory(path.parent()));
  SW_TRY(transaction.lock_links(file));
  return transaction.run([&] { return transaction.remove(path); });
}

void HiddenFiles::notice(const FilerPath& directory) {
  const MutexLock lock(mutex_);
  if (to_sweep_.size() < kMaxDirectoriesToSweep) to_sweep_.insert(directory);
}

Status HiddenFiles::renew_lease() {
  SW_ASSIGN(const auto lock, lock_interruptibly(lease_mutex_));
  const Instant now = clock_.now();
  if (now < renew_at_) return {};
  SW_TRY(retry_unavailable(clock_, options_.retry_time, [&]() -> Status {
    SW_ASSIGN(const WallTime time, filer_.time());
    return filer_.write_value(mount_lease_key(mount_id_),
                              std::to_string((time + options_.orphan_time).time_since_epoch().count()));
  }));
  leased_ = true;
  renew_at_ = now + options_.orphan_time / 8;
  return {};
}

void HiddenFiles::maintain() {
  if (options_.read_only) return;
  if (clock_.now() >= next_round_) {
    next_round_ = clock_.now() + options_.orphan_time;
    notice(options_.root);
    queue_buckets();
  }
  while (!current_interrupt().stop_requested()) {
    MutexLock lock(mutex_);
    const bool hiding = !hidden_.empty();
    const auto directory = to_sweep_.empty() ? decltype(to_sweep_)::node_type() : to_sweep_.extract(to_sweep_.begin());
    lock.unlock();
    Status status = hiding ? renew_lease() : Status();
    if (status && directory) status = sweep(directory.value());
    if (!status) log::debug("cannot look after hidden files: {}", status.error().message);
    if (!status || !directory) return;
  }
}

void HiddenFiles::queue_buckets() {
  const FilerPath& buckets = filer_.settings().buckets;
  if (!buckets.within(options_.root)) return;
  const auto page = filer_.list(buckets, {.after = last_bucket_, .limit = kBucketsPerRound});
  if (!page) return;
  for (const Entry& bucket : page->entries) {
    if (check_name(bucket.name)) notice(buckets.child(bucket.name));
  }
  last_bucket_ = page->more ? page->entries.back().name : "";
}

Status HiddenFiles::sweep(const FilerPath& directory) {
  const std::string prefix = fmt::format("{}{}", kHiddenPrefix, kNameVersion);
  return for_each_entry(filer_, directory, {.prefix = prefix}, [&](const Entry& entry) -> Status {
    if (entry.metadata.kind == FileKind::kDirectory || !entry.name.starts_with(prefix)) return {};
    SW_ASSIGN(const bool alive, owner_is_alive(entry.name));
    return alive ? Status() : clear_away(directory.child(entry.name));
  });
}

Result<bool> HiddenFiles::owner_is_alive(std::string_view name) {
  const std::string_view owner = name.substr(kHiddenPrefix.size() + kNameVersion.size(), kIdDigits);
  if (owner == mount_id_) {
    const MutexLock lock(mutex_);
    return reserved_names_.contains(name) ||
           std::ranges::any_of(hidden_, [&](const auto& hidden) { return hidden.second.path.name() == name; });
  }
  SW_ASSIGN(const WallTime now, filer_.time());
  SW_ASSIGN(const std::string ends, filer_.read_value(mount_lease_key(owner)));
  return parse_digits(ends).value_or(0) > static_cast<std::uint64_t>(now.time_since_epoch().count());
}

Status HiddenFiles::clear_away(const FilerPath& path) {
  SW_ASSIGN(const bool moved, moves_.finish_pending(path));
  if (moved) return {};  // the next round will see
  Transaction transaction(transactions_);
  return transaction.run([&]() -> Status {
    SW_TRY(transaction.lock_directory(path.parent()));
    SW_ASSIGN(const auto entry, find_entry(filer_, path));
    if (!entry) return {};  // another mount was first
    SW_TRY(transaction.lock_links(entry->metadata));
    const auto& origin = entry->metadata.displaced_from;
    if (origin) SW_TRY(transaction.lock_directory(origin->parent()));
    SW_TRY(transaction.check());
    if (origin) {
      SW_ASSIGN(const auto occupant, find_entry(filer_, *origin));
      SW_ASSIGN(const auto directory, find_entry(filer_, origin->parent()));
      const bool same_file = occupant && are_duplicates(*occupant, *entry);
      const bool has_directory =
          origin->parent().is_root() || (directory && directory->metadata.kind == FileKind::kDirectory);
      if ((!occupant || same_file) && has_directory) {
        log::info("putting back {}, whose replacement never came", *origin);
        return moves_.move(transaction, {path, *origin, entry->metadata});
      }
    }
    log::info("removing {}, which was open on a mount that has gone", path);
    return transaction.remove(path);
  });
}

}  // namespace sw
