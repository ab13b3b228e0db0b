#include "common/telemetry/session.h"

#include <array>

namespace sw::telemetry {
namespace {

thread_local Session* current = nullptr;

// Threads take numbers in blocks, so that they don't meet at each transfer.
std::uint64_t next_id() {
  constexpr std::uint64_t kBlock = 4096;
  static std::atomic<std::uint64_t> taken = kBlock;
  thread_local std::uint64_t next = 0;
  if (next % kBlock == 0) next = taken.fetch_add(kBlock);
  return next++;
}

}  // namespace

std::string_view name_of(SessionState state) {
  constexpr std::array kNames = {"unknown", "publishing", "prepared", "transferring", "completing", "reaping"};
  return kNames.at(raw(state));
}

Session::Session(std::string_view peer, const FileId& id, std::uint64_t bytes, Instant began)
    : entry_(registry(), SessionView{next_id(), std::string(peer), id.volume, id.needle, {}, began, bytes}) {
  current = this;
}

Session::~Session() {
  current = nullptr;
}

void Session::advance(SessionState state) {
  if (current != nullptr) current->entry_->state.store(state, std::memory_order_relaxed);
}

std::shared_ptr<const void> Session::leave_to_reaper() {
  if (current == nullptr) return nullptr;
  advance(SessionState::kReaping);
  return std::make_shared<Registry<Listed>::Entry>(std::move(std::exchange(current, nullptr)->entry_));
}

std::vector<SessionView> Session::all() {
  std::vector<SessionView> views;
  registry().for_each([&](const Listed& listed) { views.emplace_back(listed.fixed).state = listed.state; });
  return views;
}

Registry<Session::Listed>& Session::registry() {
  static Registry<Listed> only;
  return only;
}

}  // namespace sw::telemetry
