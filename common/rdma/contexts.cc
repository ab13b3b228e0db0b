#include "common/rdma/contexts.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <span>

#include "common/base/mutex.h"
#include "common/base/unique_fd.h"
#include "common/rdma/verbs.h"

namespace sw::rdma {
namespace {

struct Registry {
  Mutex mutex;
  std::map<ibv_context*, ContextHandle> known SW_GUARDED_BY(mutex);
};

// Never destroyed, since librdmacm's own state is not.
Registry& registry() {
  static auto* const only = new Registry;
  return *only;
}

// The kernel finishes removing a device such as SoftRoCE only once every process has closed it. librdmacm closes a
// context only when no list holds it and another device is left, so its descriptors are pointed elsewhere instead.
void let_go_of(const ibv_context& context) {
  const UniqueFd nothing(::open("/dev/null", O_RDWR | O_CLOEXEC));
  if (!nothing) return;
  for (const int fd : {context.async_fd, context.cmd_fd}) ::dup3(nothing.get(), fd, O_CLOEXEC);
}

}  // namespace

std::vector<ContextHandle> list_contexts() {
  const MutexLock lock(registry().mutex);
  auto& known = registry().known;
  int count = 0;
  ibv_context** const listed = rdma_get_devices(&count);
  if (listed == nullptr) return {};
  const std::shared_ptr<ibv_context*> list(listed, rdma_free_devices);
  std::vector<ContextHandle> handles;
  for (ibv_context* context : std::span(listed, count)) {
    ContextHandle& handle = known[context];
    // Each has a count of its own, and keeps the list, which keeps librdmacm from freeing the context.
    if (!handle) handle = ContextHandle(context, [list](ibv_context* /*context*/) {});
    handles.push_back(handle);
  }
  return handles;
}

bool is_plugged_in(const ibv_context& context) {
  int count = 0;
  const std::unique_ptr<ibv_device*, Destroyer<ibv_free_device_list>> devices(ibv_get_device_list(&count));
  // A listing that fails says nothing.
  return !devices || std::ranges::count(std::span(devices.get(), count), context.device) > 0;
}

bool close_unplugged_contexts() {
  const MutexLock lock(registry().mutex);
  auto& known = registry().known;
  bool any_left = false;
  for (auto entry = known.begin(); entry != known.end();) {
    const bool unplugged = !is_plugged_in(*entry->first);
    if (unplugged && entry->second.use_count() == 1) {
      let_go_of(*entry->first);
      entry = known.erase(entry);
    } else {
      any_left |= unplugged;
      ++entry;
    }
  }
  return any_left;
}

}  // namespace sw::rdma
