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

TEST_CASE_FIXTURE(Store, "a record is there as last saved, for as long as its slot") {
  Slot kept(&store);
  save(kept, 5, SavedNames{.names = {{1, "first"}}, .references = 1});
  save(kept, 5, SavedNames{.names = {{1, "second"}, {9, std::string(1000, 'x')}}, .references = 1});
  kept.set_counter(4);
  {
    Slot gone(&store);
    save(gone, 6, SavedNames{});
  }
  const SavedState state = *read();
  CHECK(state.generation == 7);
  REQUIRE(state.names.size() == 1);
  CHECK(state.names.at(5).references == 4);
  CHECK(state.names.at(5).names.at(0).text == "second");
  CHECK(state.names.at(5).names.at(1).parent == 9);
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
    save(slot, key, SavedHidden{std::string(key % 300, 'x')});
  }
  CHECK(bytes().size() == at_first);
}

TEST_CASE("a process that is killed at any moment leaves whole records") {
  for (int round = 0; round < 30; ++round) {
    Store fresh;
    const pid_t child = ::fork();
    if (child == 0) {
      Slot slot(&fresh.store);
      for (std::size_t n = 0;; ++n) save(slot, 1, SavedHidden{std::string(20'000, static_cast<char>(n))});
    }
    for (auto seen = fresh.read(); !seen || seen->hidden.empty(); seen = fresh.read()) std::this_thread::yield();
    ::kill(child, SIGKILL);
    ::waitpid(child, nullptr, 0);
    const std::string text = fresh.read()->hidden.at(1).text;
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
  save(slot, 1, SavedHidden{std::string(2 * kMiB, 'x')});
  ::setrlimit(RLIMIT_FSIZE, &usual);
  CHECK_FALSE(store.check());
  CHECK(read().failed_with(Errc::kCorrupt));
}

TEST_CASE_FIXTURE(Store, "another version, and bytes that are cut short, are refused") {
  Slot slot(&store);
  save(slot, 1, SavedHidden{"text"});
  std::string all = bytes();
  for (std::size_t size = 0; size < 64; ++size)
    CHECK(read_state(as_bytes(all).first(size)).failed_with(Errc::kCorrupt));
  ++all[8];
  CHECK(read_state(as_bytes(all)).failed_with(Errc::kUnsupported));
}

TEST_CASE_FIXTURE(Store, "values that the daemon could not use are refused") {
  Slot slot(&store);
  save(slot, 1, SavedNode{.kind = 7});
  CHECK(read().failed_with(Errc::kCorrupt));
  save(slot, 1, SavedFile{.transfers = {{.outcome = 4}}});
  CHECK(read().failed_with(Errc::kCorrupt));
  save(slot, 1, SavedLocks{.locks = {{.offset = 1, .length = ~std::uint64_t{0}}}});
  CHECK(read().failed_with(Errc::kCorrupt));
}

// Daemons of different releases read each other's state. If this fails, raise kFormatVersion.
TEST_CASE_FIXTURE(Store, "the format is that of version 4") {
  std::vector<Slot> slots;
  const auto add = [&](const auto& record) { save(slots.emplace_back(&store), 300, record); };
  add(SavedSetup{"p", {{"n", "v"}}});
  add(SavedFuseMount{"m", 1, "i"});
  add(SavedRequest{"r"});
  add(SavedNames{{{1, "n"}}, "e"});
  add(SavedNode{1, 2, true, 3, false, "s",  "h", "m", 13,    14,   15, 4,
                5, 6, 7,    8, 9,     true, 10,  11,  false, true, 12, false});
  add(SavedFile{1, true, 2, 3, false, {{true, "p", 4, 5, 6, 7, 8, 1, 9, "e"}}});
  add(SavedListing{1, 2, 3, {"a"}});
  add(SavedHidden{"h"});
  add(SavedLocks{1, {{true, false, true, 2, 3, 4, 5, 6}}});
  add(SavedLease{1});
  add(SavedModuleInode{true});
  add(SavedRename{"f", "t", true, false, 1, "h", 2, 3, 4, 5});
  add(SavedRepeat{1, 2, 3, 4, 5, "n", 6, 7, true, false, true});
  const std::string all = bytes();
  const StoreContents contents = *read_store(as_bytes(all));
  std::string hex;
  for (const StoredRecord& record : contents.records) {
    for (const std::byte byte : record.bytes) hex += fmt::format("{:02x}", std::to_integer<int>(byte));
    hex += ' ';
  }
  CHECK(kFormatVersion == 4);
  CHECK(hex ==
        "00ac02017001016e0176 01ac02016d010169 02ac020172 03ac020101016e0165 "
        "04ac02010201030001730168016d0d0e0f040506070809010a0b00010c00 05ac02010102030001010170040506070801090165 "
        "06ac02010203010161 07ac020168 "
        "08ac0201010100010203040506 09ac0201 0aac0201 0bac0201660174010001016802030405 "
        "0cac020102030405016e0607010001 ");
}

}  // namespace
}  // namespace sw::handover
