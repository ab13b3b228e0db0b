#include "exporter/read_only_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include <cerrno>

#include "common/base/mapping.h"

namespace sw::exporter {

Result<ReadOnlyFile> ReadOnlyFile::open(std::string path) {
  // O_NONBLOCK keeps a pipe of that name from blocking us.
  UniqueFd fd(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (!fd || ::fstat(fd.get(), &status) != 0) {
    return system_error(path, errno, errno == ENOENT ? Errc::kNotFound : Errc::kIo);
  }
  if (!S_ISREG(status.st_mode)) return fail(Errc::kIo, "{} is not a regular file", path);
  return ReadOnlyFile(std::move(path), std::move(fd), status.st_dev, status.st_ino);
}

std::optional<std::uint64_t> ReadOnlyFile::size_if_in_place() const {
  struct stat status{};
  if (::stat(path_.c_str(), &status) != 0 || status.st_dev != device_ || status.st_ino != inode_) return std::nullopt;
  return status.st_size;
}

Status ReadOnlyFile::read(std::uint64_t offset, MutableBytes out) const {
  while (!out.empty()) {
    const ssize_t count = ::pread(fd(), out.data(), out.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return system_error("corrupt: can't read the volume", errno, Errc::kCorrupt);
    if (count == 0) return fail(Errc::kCorrupt, "corrupt: the file ends before byte {}", offset);
    offset += static_cast<std::uint64_t>(count);
    out = out.subspan(static_cast<std::size_t>(count));
  }
  return {};
}

bool ReadOnlyFile::in_memory(ByteRange range) const {
  const auto mapping = Mapping::of_file(fd(), range);
  if (!mapping || !mapping->resident()) return false;

  // That yes may be the kernel's stock answer, so try one byte too.
  std::byte sample{};
  const iovec into{&sample, 1};
  const auto middle = static_cast<off_t>(range.offset + range.length / 2);
  return ::preadv2(fd(), &into, 1, middle, RWF_NOWAIT) == 1 || errno == EOPNOTSUPP;
}

void ReadOnlyFile::prefetch(ByteRange range) const {
  ::posix_fadvise(fd(), static_cast<off_t>(range.offset), static_cast<off_t>(range.length), POSIX_FADV_WILLNEED);
}

}  // namespace sw::exporter
