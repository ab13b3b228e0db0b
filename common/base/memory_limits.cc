#include "common/base/memory_limits.h"

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <limits>
#include <string>

#include "common/base/bytes.h"
#include "common/base/parse.h"

namespace sw {
namespace {

constexpr std::uint64_t kUnlimited = std::numeric_limits<std::uint64_t>::max();

std::uint64_t tightest_limit(const std::filesystem::path& root, std::filesystem::path group, const char* file) {
  std::uint64_t tightest = kUnlimited;
  while (true) {
    std::string word;
    std::ifstream(root / group.relative_path() / file) >> word;
    tightest = std::min(tightest, parse_digits(word).value_or(kUnlimited));
    if (!group.has_relative_path()) return tightest;
    group = group.parent_path();
  }
}

std::uint64_t cgroup_limit() {
  constexpr std::string_view kUnified = "0::";
  constexpr std::string_view kLegacy = ":memory:";
  std::uint64_t limit = kUnlimited;
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    if (line.starts_with(kUnified)) {
      limit = std::min(limit, tightest_limit("/sys/fs/cgroup", line.substr(kUnified.size()), "memory.max"));
    } else if (const auto at = line.find(kLegacy); at != std::string::npos) {
      const std::string group = line.substr(at + kLegacy.size());
      limit = std::min(limit, tightest_limit("/sys/fs/cgroup/memory", group, "memory.limit_in_bytes"));
    }
  }
  return limit;
}

// The kernel honours CAP_IPC_LOCK only in the initial user namespace, the one that maps every id.
bool may_pin_anything() {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3, .pid = 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> data{};
  if (::syscall(SYS_capget, &header, data.data()) != 0) return false;
  std::uint64_t inside = 0;
  std::uint64_t outside = 0;
  std::uint64_t count = 0;
  std::ifstream map("/proc/self/uid_map");
  const bool initial_namespace = !(map >> inside >> outside >> count) || count == 0xffffffff;
  return initial_namespace && (data[0].effective & (1U << CAP_IPC_LOCK)) != 0;
}

}  // namespace

std::uint64_t usable_memory() {
  const auto pages = static_cast<std::uint64_t>(::sysconf(_SC_PHYS_PAGES));
  return std::min(pages * static_cast<std::uint64_t>(::sysconf(_SC_PAGESIZE)), cgroup_limit());
}

std::optional<std::uint64_t> memlock_limit() {
  rlimit limit{};
  ::getrlimit(RLIMIT_MEMLOCK, &limit);
  const rlimit raised{limit.rlim_max, limit.rlim_max};
  if (::setrlimit(RLIMIT_MEMLOCK, &raised) == 0) limit = raised;
  if (limit.rlim_cur == RLIM_INFINITY || may_pin_anything()) return std::nullopt;
  return limit.rlim_cur;
}

std::uint64_t pinnable_within(std::uint64_t memlock) {
  return memlock - std::min(memlock / 8, 256 * kMiB);
}

std::uint64_t pinned_memory() {
  std::ifstream status("/proc/self/status");
  std::uint64_t kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmPin:") status >> kibibytes;
  }
  return kibibytes * 1024;
}

}  // namespace sw
