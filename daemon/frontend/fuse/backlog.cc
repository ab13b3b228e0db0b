#include "daemon/frontend/fuse/backlog.h"

#include <utility>

#include "daemon/frontend/fuse/wire.h"

namespace sw::fuse {

std::optional<Backlog::Pass> Backlog::admit(Bytes request) {
  const fuse_in_header header = header_of(request);
  if (header.opcode != FUSE_SETLK && header.opcode != FUSE_SETLKW && header.opcode != FUSE_INTERRUPT) return Pass();
  Pass pass(serving_);
  if (!collecting_) return pass;
  add(request);
  return std::nullopt;
}

void Backlog::start_collecting() {
  collecting_ = true;
  const std::lock_guard all_served(serving_);
}

void Backlog::add(Bytes request) {
  const MutexLock lock(mutex_);
  requests_.emplace_back(as_text(request));
}

std::vector<std::string> Backlog::take() {
  const MutexLock lock(mutex_);
  return std::exchange(requests_, {});
}

}  // namespace sw::fuse
