// What one daemon leaves to the next.
#include <unistd.h>

#include "daemon/handover/saved_state.h"
#include "tests/fuzz/fuzz.h"

namespace sw::fuzz {
namespace {

using namespace handover;

// The start of a store that holds all of `state`.
std::string stored(SavedState state, std::size_t length) {
  StateStore store(state.generation);
  store.retain_all();
  const auto save_all = [&](const auto& table) {
    for (const auto& [key, record] : table) {
      Slot slot(&store);
      save(slot, key, record);
    }
  };
  std::apply([&](const auto&... tables) { (save_all(tables), ...); }, state.tables());
  std::string bytes(length, '\0');
  SW_PROMISE(::pread(store.descriptor(), bytes.data(), length, 0) == std::ssize(bytes));
  return bytes;
}

std::string one_of_each() {
  SavedState state;
  std::apply([](auto&... tables) { (tables.try_emplace(2), ...); }, state.tables());
  state.setup[0].set_program("/bin/daemon");
  state.setup[0].add_options()->set_name("filer");
  state.names[2].add_names()->set_text("name");
  state.listings[2].add_resume_after("a");
  state.locks[2].add_locks()->set_length(9);
  return stored(state, 1024);
}

SW_FUZZ(handover_state, one_of_each()) {
  auto state = read_state(as_bytes(input));
  if (!state) return;
  for (const auto& [inode, file] : state->locks) {
    for (const SavedLocks::Lock& lock : file.locks()) SW_PROMISE(lock.offset() + lock.length() > lock.offset());
  }
  // It can be handed on once more.
  const std::size_t length = std::min<std::size_t>(4 * input.size(), 256 * kKiB);
  const std::string bytes = stored(*state, length);
  const auto again = read_state(as_bytes(bytes));
  SW_PROMISE(again && stored(*again, length) == bytes);
}

}  // namespace
}  // namespace sw::fuzz
