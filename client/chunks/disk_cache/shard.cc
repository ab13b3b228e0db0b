#include "client/chunks/disk_cache/shard.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <memory>

#include "common/base/interrupt.h"

namespace sw::disk_cache {
namespace {

constexpr int kDirectoryFlags = O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;

struct CloseListing {
  void operator()(DIR* listing) const { ::closedir(listing); }
};

}  // namespace

StoredChunk StoredChunk::of(const ChunkName& name, const struct stat& status) {
  constexpr std::int64_t kLastSecond = 9'000'000'000;  // about where nanoseconds overflow
  const std::chrono::seconds seconds(std::clamp<std::int64_t>(status.st_mtim.tv_sec, 0, kLastSecond));
  return {name, static_cast<std::uint64_t>(status.st_size),
          WallTime(seconds + std::chrono::nanoseconds(status.st_mtim.tv_nsec))};
}

std::string Shard::directory_name(std::size_t number) {
  return fmt::format("{:02x}", number);
}

Result<Shard> Shard::open(int cache_directory, std::size_t number) {
  UniqueFd directory(::openat(cache_directory, directory_name(number).c_str(), kDirectoryFlags));
  if (!directory && errno != ENOENT && errno != ENOTDIR) return system_error("cannot open a shard", errno);
  return Shard(std::move(directory), number);
}

Result<Shard> Shard::make(int cache_directory, std::size_t number) {
  SW_ASSIGN(Shard shard, open(cache_directory, number));
  if (shard.directory_) return shard;
  if (::mkdirat(cache_directory, directory_name(number).c_str(), 0700) != 0)
    return system_error("cannot make a shard", errno);
  return open(cache_directory, number);
}

std::optional<StoredChunk> Shard::find(const ChunkName& name) const {
  struct stat status{};
  const bool found = directory_ && name.shard() == number_ &&
                     ::fstatat(directory_.get(), name.str().c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0;
  return found && S_ISREG(status.st_mode) ? std::optional(StoredChunk::of(name, status)) : std::nullopt;
}

Status Shard::for_each(const std::function<void(const StoredChunk&)>& visit) const {
  if (!directory_) return {};
  UniqueFd own(::openat(directory_.get(), ".", kDirectoryFlags));
  const std::unique_ptr<DIR, CloseListing> listing(own ? ::fdopendir(own.get()) : nullptr);
  if (!listing) return system_error("cannot list a shard", errno);
  own.release();
  while (!current_interrupt().stop_requested()) {
    errno = 0;
    const dirent* const entry = ::readdir(listing.get());
    if (entry == nullptr) return errno == 0 ? Status() : system_error("cannot list a shard", errno);
    const auto name = ChunkName::parse(entry->d_name);
    if (const auto chunk = name ? find(*name) : std::nullopt) visit(*chunk);
  }
  return interrupted_error();
}

Status Shard::remove(const StoredChunk& chunk) const {
  if (::unlinkat(directory_.get(), chunk.name.str().c_str(), 0) == 0 || errno == ENOENT) return {};
  return system_error("cannot remove a chunk", errno);
}

Result<UniqueFd> Shard::create(const ChunkName& name, std::uint64_t size) const {
  const std::string text = name.str();
  UniqueFd file(::openat(directory_.get(), text.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!file) return system_error("cannot make a chunk's file", errno, errno == EEXIST ? Errc::kExists : Errc::kIo);
  // Readers lock no file that is empty, so this has nobody to wait for.
  if (::flock(file.get(), LOCK_EX | LOCK_NB) == 0 && ::ftruncate(file.get(), static_cast<off_t>(size)) == 0) {
    // So that the next writer's look at the free space counts this file. Where it fails, the write will tell.
    ::fallocate(file.get(), 0, 0, static_cast<off_t>(size));
    return file;
  }
  const Error failure = system_error("cannot make a chunk's file", errno);
  ::unlinkat(directory_.get(), text.c_str(), 0);
  return failure;
}

}  // namespace sw::disk_cache
