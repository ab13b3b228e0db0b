#include "client/chunks/disk_cache/cache_directory.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <cerrno>

#include "client/chunks/disk_cache/chunk_file.h"
#include "common/base/interrupt.h"
#include "common/base/random.h"

namespace sw::disk_cache {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr int kFormatVersion = 1;

// The shards' directories, their parent and the ledger; and a chunk's entry in its directory.
constexpr std::uint64_t kFixedCost = (kShards + 2) * kBlock;
constexpr std::uint64_t kEntryCost = 128;

// Eviction looks at whole shards, in turn, until it has seen this many chunks, and takes the oldest share of them.
constexpr std::size_t kSample = 2048;
constexpr std::size_t kVictimShare = 8;
constexpr std::size_t kMaxVictims = 4096;

// What is left to others of the disk's space and of its inodes: a twentieth, up to these.
constexpr std::uint64_t kSpareShare = 20;
constexpr std::uint64_t kMaxSpareBytes = 4 * kGiB;
constexpr std::uint64_t kMaxSpareInodes = 100'000;

std::uint64_t cost_of(std::uint64_t file_size) {
  return file_size + kEntryCost;
}

// That of the nearest directory that exists.
dev_t device_of(fs::path path) {
  struct stat status{};
  while (::stat(path.c_str(), &status) != 0 && path.has_relative_path()) path = path.parent_path();
  return status.st_dev;
}

// Some file systems don't count one or the other, and say 0.
bool disk_has_room(int directory, std::uint64_t needed) {
  struct statvfs disk{};
  if (::fstatvfs(directory, &disk) != 0) return true;
  const std::uint64_t spare = std::min<std::uint64_t>(disk.f_blocks * disk.f_frsize / kSpareShare, kMaxSpareBytes);
  return (disk.f_blocks == 0 || disk.f_bavail * disk.f_frsize >= spare + needed) &&
         (disk.f_files == 0 || disk.f_favail > std::min<std::uint64_t>(disk.f_files / kSpareShare, kMaxSpareInodes));
}

Status recount(Ledger& ledger, std::size_t number, const std::function<void(const StoredChunk&)>& visit) {
  SW_ASSIGN(const Shard shard, Shard::open(ledger.directory(), number));
  std::uint64_t bytes = 0;
  SW_TRY(shard.for_each([&](const StoredChunk& chunk) {
    bytes += cost_of(chunk.size);
    visit(chunk);
  }));
  ledger.set(number, bytes);
  return {};
}

// Returns what that freed.
Result<std::uint64_t> remove_if(Ledger& ledger, const ChunkName& name,
                                const std::function<bool(const StoredChunk&)>& condition) {
  SW_ASSIGN(const Shard shard, Shard::open(ledger.directory(), name.shard()));
  const auto chunk = shard.find(name);
  if (!chunk || !condition(*chunk)) return std::uint64_t{0};
  SW_TRY(shard.remove(*chunk));
  ledger.refund(name.shard(), cost_of(chunk->size));
  return cost_of(chunk->size);
}

UniqueFd open_chunk(const std::string& path) {
  return UniqueFd(::open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOATIME | O_CLOEXEC));
}

bool is_being_written(const UniqueFd& file) {
  return ::flock(file.get(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

}  // namespace

Result<std::unique_ptr<CacheDirectory>> CacheDirectory::open(const fs::path& parent, std::uint64_t size,
                                                             const Clock& clock) {
  std::error_code failure;
  fs::create_directories(parent, failure);
  if (failure && failure.value() != ENOSPC && failure.value() != EDQUOT) {
    return system_error("cannot make the directory " + parent.string(), failure.value(), Errc::kInvalid);
  }
  auto directory = std::make_unique<CacheDirectory>(parent / fmt::format("chunks-v{}-{}", kFormatVersion, ::geteuid()),
                                                    device_of(parent), size, clock);
  if (const auto opened = directory->open_directory(); opened.failed_with(Errc::kInvalid)) return opened.error();
  return directory;
}

CacheDirectory::CacheDirectory(fs::path path, dev_t device, std::uint64_t size, const Clock& clock)
    : path_(std::move(path)),
      device_(device),
      size_(size),
      room_(size - std::min(size, kFixedCost)),
      user_(::geteuid()),
      clock_(clock),
      next_sampled_(random_u64() % kShards) {}

std::string CacheDirectory::path_of(const ChunkName& name) const {
  return fmt::format("{}/{}/{}", path_.native(), Shard::directory_name(name.shard()), name.str());
}

bool CacheDirectory::holds(const ChunkName& name) const {
  return ::access(path_of(name).c_str(), F_OK) == 0;
}

Result<StoredChunk> CacheDirectory::read(const ChunkName& name, std::uint64_t chunk_length, std::uint64_t offset,
                                         MutableBytes out) const {
  const UniqueFd file = open_chunk(path_of(name));
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode)) return Error{Errc::kNotFound};
  // An empty file may be about to be written. If it is not, the next store replaces it.
  if (status.st_size == 0 || is_being_written(file)) return Error{Errc::kNotFound};

  const StoredChunk chunk = StoredChunk::of(name, status);
  if (status.st_uid != user_) return Error{Errc::kCorrupt, "it is another user's"};
  if (chunk.size != file_size_for(chunk_length)) return Error{Errc::kCorrupt, "it has the wrong size"};
  if (const Status checked = read_checked(file.get(), name, chunk_length, offset, out); !checked) {
    return Error{Errc::kCorrupt, checked.error().message};
  }
  return chunk;
}

Status CacheDirectory::store(const ChunkName& name, Bytes image) {
  if (cost_of(image.size()) > room_) return {};
  auto file = reserve(name, image.size());
  if (file.failed_with(Errc::kExists)) return {};
  SW_TRY(file);
  Status written = write_image(file->get(), image);
  file->reset();
  if (!written) static_cast<void>(discard(name));  // if that fails too, the checks keep it from readers
  return written;
}

Status CacheDirectory::trim() {
  const MutexLock lock(mutex_);
  SW_ASSIGN(Ledger ledger, open_ledger());
  Status made = make_room(ledger, 0);
  used_ = ledger.total();
  SW_TRY(ledger.save());
  return made;
}

void CacheDirectory::mark_used(const ChunkName& name) const {
  ::utimensat(AT_FDCWD, path_of(name).c_str(), nullptr, AT_SYMLINK_NOFOLLOW);
}

Status CacheDirectory::discard(const ChunkName& name) {
  const MutexLock lock(mutex_);
  SW_ASSIGN(Ledger ledger, open_ledger());
  if (is_being_written(open_chunk(path_of(name)))) return {};
  SW_TRY(remove_if(ledger, name, [](const StoredChunk&) { return true; }));
  return ledger.save();
}

// Makes it anew if it has vanished, but never on the disk beneath one that was unmounted.
Result<UniqueFd> CacheDirectory::open_directory() const {
  const auto attempt = [&] { return UniqueFd(::open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)); };
  UniqueFd directory = attempt();
  if (!directory && errno == ENOENT) {
    if (device_of(path_) != device_) return Error{Errc::kStale, "the disk that it was on is not there any more"};
    std::error_code told_below;
    fs::create_directories(path_.parent_path(), told_below);
    if (::mkdir(path_.c_str(), 0700) != 0 && errno != EEXIST) return system_error("cannot make the directory", errno);
    directory = attempt();
  }
  if (!directory && errno != ENOTDIR) return system_error("cannot open the directory", errno);
  struct stat status{};
  if (!directory || ::fstat(directory.get(), &status) != 0 || status.st_uid != user_) {
    return fail(Errc::kInvalid, "{} is not a directory of this user's", path_.string());
  }
  return directory;
}

Result<UniqueFd> CacheDirectory::reserve(const ChunkName& name, std::uint64_t size) {
  const MutexLock lock(mutex_);
  SW_ASSIGN(Ledger ledger, open_ledger());
  SW_TRY(remove_if(ledger, name, [](const StoredChunk& chunk) { return chunk.size == 0; }));
  if (holds(name)) return Error{Errc::kExists, "another mount has stored it"};

  const Status made = make_room(ledger, cost_of(size));
  if (made) ledger.charge(name.shard(), cost_of(size));
  used_ = ledger.total();
  SW_TRY(ledger.save());
  SW_TRY(made);
  const auto shard = Shard::make(ledger.directory(), name.shard());
  auto file = shard ? shard->create(name, size) : shard.error();
  if (!file) {
    ledger.refund(name.shard(), cost_of(size));
    SW_TRY(ledger.save());
  }
  return file;
}

Result<Ledger> CacheDirectory::open_ledger() const {
  SW_ASSIGN(UniqueFd directory, open_directory());
  SW_ASSIGN(Ledger ledger, Ledger::open(std::move(directory)));
  while (ledger.shards_counted() < kShards) {
    SW_TRY(recount(ledger, ledger.shards_counted(), [](const StoredChunk&) {}));
    static_cast<void>(ledger.save());  // for a successor; on a full disk, eviction must come first
  }
  return ledger;
}

Status CacheDirectory::make_room(Ledger& ledger, std::uint64_t needed) {
  // Some file systems show freed space only later, so a full disk never costs the whole cache at once.
  std::uint64_t freed = 0;
  while (ledger.total() + needed > room_ || (freed < 2 * needed && !disk_has_room(ledger.directory(), needed))) {
    if (current_interrupt().stop_requested()) return interrupted_error();
    if (victims_.empty()) {
      SW_TRY(choose_victims(ledger));
      if (victims_.empty()) break;
      continue;  // the count may have fallen
    }
    const StoredChunk victim = victims_.back();
    victims_.pop_back();
    const auto still_unused = [&](const StoredChunk& chunk) { return chunk.used == victim.used; };
    SW_ASSIGN(const std::uint64_t bytes, remove_if(ledger, victim.name, still_unused));
    freed += bytes;
  }
  if (!disk_has_room(ledger.directory(), needed)) return Error{Errc::kNoSpace, "the disk is nearly full"};
  return {};
}

Status CacheDirectory::choose_victims(Ledger& ledger) {
  // A time in the future is from before the clock was set back, and would keep its chunk for good.
  const WallTime future = clock_.wall_time() + 1h;
  const auto last_use = [&](const StoredChunk& chunk) { return chunk.used > future ? WallTime() : chunk.used; };
  std::vector<StoredChunk> oldest;
  const auto keep_oldest = [&](std::size_t count) {
    std::ranges::sort(oldest, {}, last_use);
    oldest.resize(std::min(count, oldest.size()));
  };
  std::size_t seen = 0;
  for (std::size_t shards = 0; shards < kShards && seen < kSample; ++shards) {
    SW_TRY(recount(ledger, next_sampled_++ % kShards, [&](const StoredChunk& chunk) {
      ++seen;
      if (oldest.size() == 2 * kMaxVictims) keep_oldest(kMaxVictims);
      oldest.push_back(chunk);
    }));
  }
  keep_oldest(std::min(seen / kVictimShare + 1, kMaxVictims));
  victims_.assign(oldest.rbegin(), oldest.rend());
  return {};
}

}  // namespace sw::disk_cache
