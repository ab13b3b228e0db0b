// Files that are read or written whole: configuration, state and sysfs.
#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

#include "common/base/result.h"
#include "common/base/unique_fd.h"

namespace sw {

inline constexpr std::size_t kMaxSmallFileSize = std::size_t{1} << 20;

// kNotFound if it does not exist, and kTooLarge beyond kMaxSmallFileSize.
Result<std::string> read_small_file(const std::filesystem::path& path);

// The same for a file that is open already. `path` is for the errors.
Result<std::string> read_small_file(int fd, const std::filesystem::path& path);

// Readers find the old text or the new. Only the owner may read it, and missing directories are made. The new file
// appears with a POSIX write lock on it, which lasts until the result is closed.
Result<UniqueFd> replace_small_file(const std::filesystem::path& path, std::string_view text);

// `directory` is canonical. It is not touched if the path names it outright.
bool lies_within(const std::filesystem::path& path, const std::filesystem::path& directory);

}  // namespace sw
