#include "common/base/small_file.h"

#include <fcntl.h>

#include <array>
#include <cstdlib>

namespace sw {
namespace {

bool write_all(int fd, std::string_view text) {
  while (!text.empty()) {
    const ssize_t count = ::write(fd, text.data(), text.size());
    if (count < 0) return false;
    text.remove_prefix(static_cast<std::size_t>(count));
  }
  return true;
}

}  // namespace

Result<std::string> read_small_file(const std::filesystem::path& path) {
  const UniqueFd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  const int failure = errno;
  if (!file)
    return system_error("cannot read " + path.string(), failure, failure == ENOENT ? Errc::kNotFound : Errc::kIo);
  return read_small_file(file.get(), path);
}

Result<std::string> read_small_file(int fd, const std::filesystem::path& path) {
  std::string text;
  std::array<char, 4096> block{};
  while (text.size() <= kMaxSmallFileSize) {
    const ssize_t count = ::read(fd, block.data(), block.size());
    if (count < 0) return system_error("cannot read " + path.string(), errno);
    if (count == 0) return text;
    text.append(block.data(), static_cast<std::size_t>(count));
  }
  return fail(Errc::kTooLarge, "{} is over the limit of 1 MiB", path.string());
}

Result<UniqueFd> replace_small_file(const std::filesystem::path& path, std::string_view text) {
  std::error_code ignored;  // the next call reports it
  std::filesystem::create_directories(path.parent_path(), ignored);
  std::string draft = path.parent_path() / ".draft-XXXXXX";
  UniqueFd file(::mkostemp(draft.data(), O_CLOEXEC));
  const struct flock whole{.l_type = F_WRLCK, .l_whence = SEEK_SET};
  if (file && write_all(file.get(), text) && ::fcntl(file.get(), F_SETLK, &whole) == 0 &&
      ::rename(draft.c_str(), path.c_str()) == 0) {
    return file;
  }
  const int failure = errno;
  if (file) ::unlink(draft.c_str());
  return system_error("cannot write " + path.string(), failure);
}

bool lies_within(const std::filesystem::path& path, const std::filesystem::path& directory) {
  const auto is_below = [&](const std::filesystem::path& candidate) {
    const auto relative = candidate.lexically_relative(directory);
    return !relative.empty() && *relative.begin() != "..";
  };
  std::error_code unknown;
  return is_below(path.lexically_normal()) || is_below(std::filesystem::weakly_canonical(path, unknown));
}

}  // namespace sw
