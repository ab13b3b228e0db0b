#include "daemon/handover/saved_state.h"

#include <doctest/doctest.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

namespace sw::handover {
namespace {

struct Store {
  StateStore store{7};

  std::string bytes() const {
    struct stat status{};
    REQUIRE(::fstat(store.descriptor(), &status) == 0);
    std::string all(static_cast<std::size_t>(status.st_size), '\0');
    REQUIRE(::pread(store.descriptor(), all.data(), all.size(), 0) == status.st_size);
    return all;
  }
  Result<SavedState> read() const { return read_state(as_bytes(bytes())); }
};

SavedHidden hidden(std::string text) {
  SavedHidden saved;
  saved.set_text(std::move(text));
  return saved;
}

SavedNames named(std::initializer_list<std::pair<std::uint64_t, std::string>> names) {
  SavedNames saved;
  saved.set_references(1);
  for (const auto& [parent, text] : names) {
    SavedNames::Name& added = *saved.add_names();
    added.set_parent(parent);
    added.set_text(text);
  }
  return saved;
}

TEST_CASE_FIXTURE(Store, "a record is there as last saved, for as long as its slot") {
  Slot kept(&store);
  save(kept, 5, named({{1, "first"}}));
  save(kept, 5, named({{1, "second"}, {9, std::string(1000, 'x')}}));
  kept.set_counter(4);
  {
    Slot gone(&store);
    save(gone, 6, SavedNames{});
  }
  const SavedState state = *read();
  CHECK(state.generation == 7);
  REQUIRE(state.names.size() == 1);
  CHECK(state.names.at(5).references() == 4);
  CHECK(state.names.at(5).names(0).text() == "second");
  CHECK(state.names.at(5).names(1).parent() == 9);
}

TEST_CASE_FIXTURE(Store, "a store that retains keeps all but what is cleared") {
  store.retain_all();
  for (const std::uint64_t key : {1, 2}) {
    Slot slot(&store);
    save(slot, key, SavedFile{});
    if (key == 2) slot.clear();
  }
  CHECK(read()->files.size() == 1);
  CHECK(read()->files.contains(1));
}

TEST_CASE_FIXTURE(Store, "room is used again") {
  const std::size_t at_first = bytes().size();
  for (std::uint64_t key = 0; key < 20'000; ++key) {
    Slot slot(&store);
    save(slot, key, hidden(std::string(key % 300, 'x')));
  }
  CHECK(bytes().size() == at_first);
}

TEST_CASE("a process that is killed at any moment leaves whole records") {
  for (int round = 0; round < 30; ++round) {
    Store fresh;
    const pid_t child = ::fork();
    if (child == 0) {
      Slot slot(&fresh.store);
      for (std::size_t n = 0;; ++n) save(slot, 1, hidden(std::string(20'000, static_cast<char>(n))));
    }
    for (auto seen = fresh.read(); !seen || seen->hidden.empty(); seen = fresh.read()) std::this_thread::yield();
    ::kill(child, SIGKILL);
    ::waitpid(child, nullptr, 0);
    const std::string text = fresh.read()->hidden.at(1).text();
    CHECK(text == std::string(20'000, text.front()));
  }
}

TEST_CASE_FIXTURE(Store, "a store that has run out of room is refused") {
  rlimit usual{};
  ::getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit low{kMiB, usual.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  ::setrlimit(RLIMIT_FSIZE, &low);
  Slot slot(&store);
  save(slot, 1, hidden(std::string(2 * kMiB, 'x')));
  ::setrlimit(RLIMIT_FSIZE, &usual);
  CHECK_FALSE(store.check());
  CHECK(read().failed_with(Errc::kCorrupt));
}

TEST_CASE_FIXTURE(Store, "another version, and bytes that are cut short, are refused") {
  Slot slot(&store);
  save(slot, 1, hidden("text"));
  std::string all = bytes();
  for (std::size_t size = 0; size < 64; ++size)
    CHECK(read_state(as_bytes(all).first(size)).failed_with(Errc::kCorrupt));
  ++all[8];
  CHECK(read_state(as_bytes(all)).failed_with(Errc::kUnsupported));
}

TEST_CASE_FIXTURE(Store, "values that the daemon could not use are refused") {
  Slot slot(&store);
  SavedNode node;
  node.set_kind(7);
  save(slot, 1, node);
  CHECK(read().failed_with(Errc::kCorrupt));
  SavedFile file;
  file.add_transfers()->set_outcome(4);
  save(slot, 1, file);
  CHECK(read().failed_with(Errc::kCorrupt));
  SavedLocks locks;
  locks.add_locks()->set_offset(1);
  locks.mutable_locks(0)->set_length(~std::uint64_t{0});
  save(slot, 1, locks);
  CHECK(read().failed_with(Errc::kCorrupt));
}

TEST_CASE_FIXTURE(Store, "the fields and records of a later release are passed over") {
  Slot known(&store);
  Slot unknown(&store);
  // Key 5 is a hidden file "h" that has a field 15, and key 6 is a record of number 100.
  known.write(as_bytes(std::string_view("\x08\x05\x4a\x05\x0a\x01h\x78\x01")));
  unknown.write(as_bytes(std::string_view("\x08\x06\xa2\x06\x02\x08\x01")));
  const auto state = read();
  REQUIRE(state);
  REQUIRE(state->hidden.size() == 1);
  CHECK(state->hidden.at(5).text() == "h");
}

}  // namespace
}  // namespace sw::handover
