#include "daemon/handover/bundle.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cstdlib>
#include <limits>

#include "common/base/parse.h"
#include "common/base/service.h"

namespace sw::handover {
namespace {

std::string take_variable(const char* name) {
  const char* const value = std::getenv(name);
  std::string text = value == nullptr ? "" : value;
  ::unsetenv(name);
  return text;
}

// Nothing for another kind of descriptor.
std::optional<std::uint64_t> generation_in(std::string_view name) {
  return name.starts_with(host::kStatePrefix) ? parse_digits(name.substr(host::kStatePrefix.size())) : std::nullopt;
}

Result<SavedState> read_state_file(int fd) {
  struct stat status{};
  const auto size = static_cast<std::size_t>(::fstat(fd, &status) == 0 ? status.st_size : 0);
  void* const start = ::mmap(nullptr, size, PROT_READ, MAP_SHARED, fd, 0);
  if (start == MAP_FAILED) return system_error("cannot read the earlier daemon's state", errno);
  auto state = read_state({static_cast<const std::byte*>(start), size});
  ::munmap(start, size);
  return state;
}

}  // namespace

Bundle::Bundle() {
  const std::string role = take_variable(host::kRoleVariable);
  if (role == host::kTrialRole) role_ = Role::kTrial;
  if (role == host::kFallbackRole) role_ = Role::kFallback;
  for (auto& [name, fd] : service::stored_descriptors()) descriptors_[name] = std::move(fd);
  for (const std::string_view pair : split_list(take_variable(host::kDescriptorsVariable))) {
    const std::string_view name = pair.substr(0, pair.find(':'));
    const auto number =
        parse_number(pair.substr(pair.find(':') + 1), STDERR_FILENO + 1, std::numeric_limits<int>::max());
    if (number && ::fcntl(static_cast<int>(*number), F_SETFD, FD_CLOEXEC) == 0) {
      descriptors_[std::string(name)].reset(static_cast<int>(*number));
    }
  }
}

bool Bundle::has_keeper() {
  return std::getenv("NOTIFY_SOCKET") != nullptr;
}

bool Bundle::unmounted() const {
  const auto found = descriptors_.find(host::kConnection);
  return found != descriptors_.end() && connection_has_ended(found->second.get());
}

Status Bundle::read() {
  // There are two if a daemon died as it took charge.
  const auto newest =
      std::ranges::max_element(descriptors_, {}, [](const auto& named) { return generation_in(named.first); });
  if (newest == descriptors_.end() || !generation_in(newest->first)) {
    return fail(Errc::kCorrupt, "the earlier daemon has left no state");
  }
  SW_ASSIGN(SavedState state, read_state_file(newest->second.get()));
  if (!state.setup.contains(0) || (descriptors_.contains(host::kConnection) && !state.fuse_mount.contains(0))) {
    return fail(Errc::kCorrupt, "the earlier daemon's state does not say what it served");
  }
  saved_ = std::move(state);
  return {};
}

StateStore& Bundle::store() {
  return store_ ? *store_ : store_.emplace(inherited() ? saved_.generation + 1 : 0);
}

void Bundle::keep(std::string_view name, int fd) {
  take(name);
  service::store_descriptor(name, fd);
  descriptors_.emplace(name, duplicate(fd));
}

UniqueFd Bundle::take(std::string_view name) {
  const auto found = descriptors_.find(name);
  if (found == descriptors_.end()) return {};
  service::remove_descriptor(name);
  return std::move(descriptors_.extract(found).mapped());
}

void Bundle::take_charge() {
  const std::string name = fmt::format("{}{}", host::kStatePrefix, store().generation());
  keep(name, store().descriptor());
  drop_states_but(name);
  keep(host::kProgram, UniqueFd(::open("/proc/self/exe", O_PATH | O_CLOEXEC)).get());
  saved_ = {};
  in_charge_ = true;
}

void Bundle::drop_states_but(std::string_view kept) {
  for (auto next = descriptors_.begin(); next != descriptors_.end();) {
    const std::string name = (next++)->first;
    if (generation_in(name) && name != kept) take(name);
  }
}

Status Bundle::check() {
  if (!host::hold_a_mount(descriptors_)) return fail(Errc::kUnsupported, "this kernel can't clone a FUSE connection");
  return store().check();
}

void Bundle::give_up() {
  while (!descriptors_.empty()) take(std::string(descriptors_.begin()->first));
  saved_ = {};
}

UniqueFd duplicate(int fd) {
  return UniqueFd(::fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
}

bool connection_has_ended(int fd) {
  pollfd state{.fd = fd};
  return ::poll(&state, 1, 0) == 1;
}

}  // namespace sw::handover
