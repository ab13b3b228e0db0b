#include "daemon/host/module_state.h"

#include <fcntl.h>

#include "common/base/parse.h"
#include "common/base/small_file.h"
#include "common/base/unique_fd.h"

namespace sw::host {
namespace {

constexpr const char* kDirectory = "/sys/module/seaweedvfs";

std::string attribute(const char* name) {
  const auto text = read_small_file(std::filesystem::path(kDirectory) / name);
  return text ? std::string(trim(*text)) : "";
}

}  // namespace

std::optional<ModuleState> ModuleState::read() {
  if (::access(kDirectory, F_OK) != 0) return std::nullopt;
  // A kernel that can't unload modules does not count, and then there may be mounts.
  constexpr std::uint64_t kUncounted = 2;
  return ModuleState{.version = attribute("version"),
                     .distributed_locks = attribute("parameters/distributed_locks") == "Y",
                     .references = parse_digits(attribute("refcnt")).value_or(kUncounted)};
}

Status check_fuse_device() {
  if (UniqueFd(::open("/dev/fuse", O_RDWR | O_CLOEXEC))) return {};
  return system_error("cannot open /dev/fuse", errno);
}

}  // namespace sw::host
