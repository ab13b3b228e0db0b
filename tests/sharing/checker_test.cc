// The checker accepts what may happen, and nothing else.
#include "tests/sharing/checker.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <cerrno>
#include <fstream>

#include "tests/sharing/posix_fleet.h"

namespace sw::sharing {
namespace {

using enum Syscall;
using OpenMode::kCreate, OpenMode::kExclusive, OpenMode::kReadWrite;
using namespace std::literals;

// A host, and the start and the end of what it does.
struct When {
  std::size_t host;
  int start;
  int end;
};

// The calls follow each other at once, but for the last, which ends the time.
Operation timed(When when, Operation calls) {
  for (int step = 0; Call & call : calls) {
    call.host = when.host;
    call.error = call.error.value_or(0);
    call.start = Duration(100 * when.start + 2 * step++);
    call.end = call.start + Duration(1);
  }
  calls.back().end = Duration(100 * when.end);
  return calls;
}

Operation call(When when, Syscall syscall, std::string path, std::string new_path = "", int error = 0) {
  return timed(when, {{.syscall = syscall, .path = std::move(path), .new_path = std::move(new_path), .error = error}});
}

Operation refused_open(When when, std::string path, OpenMode mode, int error) {
  return timed(when, {{.syscall = kOpen, .path = std::move(path), .mode = mode, .error = error}});
}

Operation write(When when, std::string path, std::string data, OpenMode mode = OpenMode::kAppend,
                std::size_t offset = 0, int close_error = 0) {
  return timed(when, {{.syscall = kOpen, .path = std::move(path), .mode = mode},
                      {.syscall = kWrite, .mode = mode, .offset = offset, .data = std::move(data)},
                      {.syscall = kClose, .error = close_error}});
}

Operation read(When when, std::string path, std::string data, int error = 0) {
  Operation calls = timed(when, {{.syscall = kOpen, .path = std::move(path)},
                                 {.syscall = Syscall::kRead, .data = std::move(data), .error = error},
                                 {.syscall = kClose}});
  calls[2].start = (calls[1].end = calls[2].end - Duration(2)) + Duration(1);
  return calls;
}

Operation update_locked(When when, std::string seen, std::string data, int close_error = 0) {
  return timed(when, {{.syscall = kOpen, .path = "a", .mode = kReadWrite},
                      {.syscall = kLock},
                      {.syscall = Syscall::kRead, .data = std::move(seen)},
                      {.syscall = kWrite, .mode = kReadWrite, .data = std::move(data)},
                      {.syscall = kClose, .error = close_error}});
}

Operation killed(Operation calls) {
  calls.back().error.reset();
  calls.back().end = Duration::max();
  return calls;
}

// "d/" is a directory, and the data "=a" a hard link to a.
Tree tree(const std::map<std::string, std::string>& entries) {
  Tree made;
  for (const auto& [path, data] : entries) {
    if (path.ends_with('/')) {
      made[path.substr(0, path.size() - 1)];
    } else if (data.starts_with('=')) {
      made[data.substr(1)]->linked = true;
      made[path] = made[data.substr(1)];
    } else {
      made[path] = File{data, path};
    }
  }
  return made;
}

const Tree kOne = tree({{"a", "old"}});
const Tree kTwo = tree({{"a", "old"}, {"b", "new"}});
const Tree kLinks = tree({{"a", "old"}, {"b", "=a"}});
const Tree kDirectory = tree({{"d/", ""}});

// `round` makes a history of each value.
template <typename Value, typename Make>
void check_rule(const Value& keeps_it, const Value& breaks_it, const Make& round) {
  CHECK_MESSAGE(is_linearizable(round(keeps_it)), describe(round(keeps_it)));
  CHECK_FALSE_MESSAGE(is_linearizable(round(breaks_it)), describe(round(breaks_it)));
}

TEST_CASE("no append is lost") {
  check_rule("oldYX"s, "oldY"s, [](const auto& data) {
    return Round{kOne, {write({0, 0, 2}, "a", "X"), write({1, 0, 2}, "a", "Y")}, tree({{"a", data}})};
  });
}

TEST_CASE("the order agrees with real time") {
  check_rule(1, 3, [](int start) {
    return Round{kOne, {write({0, 0, 2}, "a", "X"), write({1, start, 4}, "a", "Y")}, tree({{"a", "oldYX"}})};
  });
}

TEST_CASE("no range is lost") {
  check_rule("Xld\0Y"s, "old\0Y"s, [](const auto& data) {
    return Round{
        kOne, {write({0, 0, 1}, "a", "X", kReadWrite), write({1, 0, 1}, "a", "Y", kReadWrite, 4)}, tree({{"a", data}})};
  });
}

TEST_CASE("an open sees the last close") {
  check_rule(1, 3,
             [](int start) { return Round{kOne, {write({0, 0, 2}, "a", "X"), read({1, start, 4}, "a", "old")}}; });
}

TEST_CASE("bytes show no earlier than their write") {
  check_rule(0, 3,
             [](int start) { return Round{kOne, {write({0, start, 5}, "a", "X"), read({1, 1, 2}, "a", "oldX")}}; });
}

TEST_CASE("a read invents no byte") {
  check_rule("oldX"s, "old\0"s,
             [](const auto& data) { return Round{kOne, {write({0, 1, 2}, "a", "X"), read({1, 0, 3}, "a", data)}}; });
}

TEST_CASE("a read is stale only if the file has shrunk") {
  check_rule(kCreate, OpenMode::kAppend, [](OpenMode mode) {
    return Round{kOne, {write({0, 1, 2}, "a", "X", mode), read({1, 0, 3}, "a", "", ESTALE)}};
  });
}

TEST_CASE("O_EXCL has one winner") {
  check_rule(refused_open({1, 0, 1}, "a", kExclusive, EEXIST), write({1, 0, 1}, "a", "Y", kExclusive),
             [](const auto& second) { return Round{{}, {write({0, 0, 1}, "a", "X", kExclusive), second}}; });
}

TEST_CASE("O_TRUNC empties the file") {
  check_rule("X"s, "Xld"s,
             [](const auto& data) { return Round{kOne, {write({0, 0, 1}, "a", "X", kCreate)}, tree({{"a", data}})}; });
}

TEST_CASE("a race has a winner") {
  check_rule(0, EEXIST, [](int error) {
    return Round{{}, {call({0, 0, 1}, kMkdir, "d", "", error), call({1, 0, 1}, kMkdir, "d", "", EEXIST)}};
  });
}

TEST_CASE("a rename has one winner") {
  for (const char* target : {"b", "c"}) {
    check_rule(ENOENT, 0, [&](int error) {
      return Round{kOne, {call({0, 0, 1}, kRename, "a", "b"), call({1, 0, 1}, kRename, "a", target, error)}};
    });
  }
}

TEST_CASE("only the very same rename of a hard-linked file can seem to have two") {
  check_rule("c"s, "e"s, [](const auto& target) {
    return Round{kLinks, {call({0, 0, 1}, kRename, "a", "c"), call({1, 0, 1}, kRename, "a", target)}};
  });
}

TEST_CASE("RENAME_NOREPLACE replaces nothing") {
  check_rule(EEXIST, 0, [](int error) { return Round{kTwo, {call({0, 0, 1}, kRenameNoReplace, "a", "b", error)}}; });
}

TEST_CASE("a name that is replaced is never missing for a host that knew it") {
  check_rule(2UL, 1UL, [](std::size_t reader) {
    return Round{kTwo,
                 {read({reader, 0, 1}, "a", "old"), call({0, 2, 5}, kRename, "b", "a"),
                  refused_open({1, 3, 4}, "a", OpenMode::kRead, ENOENT)}};
  });
}

TEST_CASE("a rename shows both names only until it returns") {
  check_rule(6, 3, [](int end) {
    return Round{kOne,
                 {call({0, 0, end}, kRename, "a", "b"), read({1, 1, 2}, "b", "old"), read({1, 4, 5}, "a", "old")}};
  });
}

TEST_CASE("an open finds what has the name now, whatever the kernel has cached") {
  check_rule("new"s, "old"s, [](const auto& data) {
    return Round{kTwo,
                 {call({0, 0, 1}, kRename, "a", "c"), call({0, 2, 3}, kRename, "b", "a"), read({1, 4, 5}, "a", data)},
                 std::nullopt,
                 true};
  });
}

TEST_CASE("only a cached name finds a directory that has moved, and then changes nothing") {
  const auto round = [](bool cached, int error) {
    return Round{tree({{"d/", ""}, {"d/e/", ""}}),
                 {call({0, 0, 1}, kRename, "d", "e"), call({1, 2, 3}, kMkdir, error == 0 ? "d/d" : "d/e", "", error)},
                 std::nullopt,
                 cached};
  };
  check_rule(true, false, [&](bool cached) { return round(cached, EEXIST); });
  check_rule(EEXIST, 0, [&](int error) { return round(true, error); });
}

TEST_CASE("a rename onto its own ancestor fails, whether or not its source exists") {
  check_rule(ENOTEMPTY, 0, [](int error) { return Round{kDirectory, {call({0, 0, 1}, kRename, "d/e", "d", error)}}; });
}

TEST_CASE("a write follows a rename") {
  check_rule("oldX"s, "old"s, [](const auto& data) {
    return Round{kOne, {write({0, 0, 3}, "a", "X"), call({1, 1, 2}, kRename, "a", "b")}, tree({{"b", data}})};
  });
}

TEST_CASE("only a removal makes a descriptor stale") {
  check_rule(call({1, 1, 2}, kUnlink, "a"), call({1, 1, 2}, kRename, "a", "b"), [](const auto& change) {
    return Round{kOne, {write({0, 0, 3}, "a", "X", OpenMode::kAppend, 0, ESTALE), change}};
  });
}

TEST_CASE("only a race makes a path stale") {
  check_rule(1, 3, [](int start) {
    return Round{kOne, {call({0, 0, 2}, kUnlink, "a"), call({1, start, 4}, kMkdir, "d", "", ESTALE)}};
  });
}

TEST_CASE("a failed close stores nothing") {
  check_rule("old"s, "oldX"s, [](const auto& data) {
    return Round{kLinks,
                 {write({0, 0, 3}, "a", "X", OpenMode::kAppend, 0, ESTALE), call({1, 1, 2}, kUnlink, "a")},
                 tree({{"b", data}})};
  });
}

TEST_CASE("links share their data") {
  check_rule("=a"s, "Xld"s, [](const auto& second) {
    return Round{kOne,
                 {call({0, 0, 1}, kLink, "a", "b"), write({1, 2, 3}, "a", "X", kReadWrite)},
                 tree({{"a", "Xld"}, {"b", second}})};
  });
}

TEST_CASE("rmdir takes no file along") {
  check_rule(ENOTEMPTY, 0, [](int error) {
    return Round{kDirectory, {write({0, 0, 1}, "d/a", "X", kCreate), call({1, 0, 1}, kRmdir, "d", "", error)}};
  });
}

TEST_CASE("a new file moves with its directory") {
  check_rule(tree({{"e/", ""}, {"e/a", "X"}}), tree({{"d/", ""}, {"d/a", "X"}, {"e/", ""}}), [](const Tree& after) {
    return Round{kDirectory, {write({0, 0, 1}, "d/a", "X", kCreate), call({1, 0, 1}, kRename, "d", "e")}, after};
  });
}

TEST_CASE("directories form no loop") {
  check_rule(EINVAL, 0, [](int error) {
    return Round{tree({{"d/", ""}, {"e/", ""}}),
                 {call({0, 0, 1}, kRename, "d", "e/d"), call({1, 0, 1}, kRename, "e", "d/e", error)}};
  });
}

TEST_CASE("a lock shows its holder what the last one wrote") {
  check_rule("Xld"s, "old"s, [](const auto& seen) {
    return Round{kOne, {update_locked({0, 0, 2}, "old", "X"), update_locked({1, 1, 3}, seen, "Y")}};
  });
}

TEST_CASE("a holder that has lost its lock writes nothing") {
  check_rule("Yld"s, "Xld"s, [](const auto& data) {
    return Round{kOne,
                 {update_locked({0, 0, 3}, "old", "X", EIO), update_locked({1, 1, 2}, "old", "Y")},
                 tree({{"a", data}}),
                 false,
                 {0}};
  });
}

TEST_CASE("EIO needs a fault that outlasts a lease") {
  const auto round = [](std::size_t disturbed, Duration end) {
    Operation calls = write({0, 0, 1}, "a", "X", OpenMode::kAppend, 0, EIO);
    calls.back().end = end;
    return Round{kOne, {calls}, kOne, false, {disturbed}};
  };
  check_rule(0UL, 1UL, [&](std::size_t disturbed) { return round(disturbed, 6s); });
  check_rule(6s, 4s, [&](Duration end) { return round(0, end); });
}

TEST_CASE("not even a fault has a truncate made twice") {
  check_rule("X"s, ""s, [](const auto& data) {
    return Round{kOne,
                 {call({0, 0, 9}, kTruncate, "a"), write({1, 1, 2}, "a", "X"), read({1, 3, 4}, "a", "X")},
                 tree({{"a", data}}),
                 false,
                 {0}};
  });
}

TEST_CASE("a rename that may have been undone gives EIO, and is not made twice") {
  const auto round = [](int error, const char* last_name) {
    Operation slow = call({0, 0, 1}, kRename, "a", "b", error);
    slow.back().end = 6s;
    return Round{kOne, {slow, call({1, 1, 2}, kRename, "b", "a")}, tree({{last_name, "old"}}), false, {0}};
  };
  for (const int error : {0, EIO}) check_rule("a"s, "b"s, [&](const auto& name) { return round(error, name.c_str()); });
}

TEST_CASE("a create that is tried again can lose to another host's, but not to itself") {
  const auto round = [](bool replaced) {
    Operation slow = call({0, 0, 1}, kMkdir, "d", "", EEXIST);
    slow.back().end = 6s;
    Round made{{}, {slow}, kDirectory, false, {0}};
    if (replaced)
      made.operations.insert(made.operations.end(), {call({1, 1, 2}, kRmdir, "d"), call({1, 3, 4}, kMkdir, "d")});
    return made;
  };
  check_rule(true, false, round);
}

TEST_CASE("a lock is refused only while another is held") {
  const auto round = [](int holder_ends, bool linger) {
    const Operation refused = timed({1, 2, 3}, {{.syscall = kOpen, .path = "a", .mode = kReadWrite},
                                                {.syscall = kLock, .error = EWOULDBLOCK},
                                                {.syscall = kClose}});
    return Round{.before = kOne,
                 .operations = {update_locked({0, 0, holder_ends}, "old", "X"), refused},
                 .locks_linger = linger};
  };
  check_rule(4, 1, [&](int holder_ends) { return round(holder_ends, false); });
  check_rule(true, false, [&](bool linger) { return round(1, linger); });
}

TEST_CASE("a host that dies does all of a write or none of it") {
  for (const char* whole : {"old", "oldXY"}) {
    check_rule(std::string(whole), "oldX"s, [](const auto& data) {
      return Round{kOne, {killed(write({0, 0, 1}, "a", "XY"))}, tree({{"a", data}}), false, {0}};
    });
  }
}

TEST_CASE("shrinking keeps the fault and its cause") {
  const Round needed{kOne, {write({0, 0, 1}, "a", "X"), read({1, 2, 3}, "a", "old")}};
  Round whole = needed;
  whole.operations.insert(whole.operations.end(), {read({2, 0, 3}, "a", "oldX"), call({2, 4, 5}, kMkdir, "d"),
                                                   call({3, 0, 1}, kUnlink, "b", "", ENOENT)});
  whole.after = tree({{"a", "oldX"}, {"d/", ""}});
  CHECK(describe(shrink(whole)) == describe(needed));
}

Tree survey_disk(const std::filesystem::path& root) {
  Tree found;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(root)) {
    found[entry.path().lexically_relative(root)];
  }
  for (auto& [path, file] : found) {
    if (is_directory(root / path)) continue;
    std::ifstream stream(root / path);
    const auto is_same = [&, name = root / path](const auto& other) { return equivalent(root / other.first, name); };
    file = {{std::istreambuf_iterator<char>(stream), {}}, std::ranges::find_if(found, is_same)->first};
  }
  return found;
}

TEST_CASE("the model agrees with a local disk") {
  std::string root = std::filesystem::temp_directory_path() / "sharing-XXXXXX";
  REQUIRE(::mkdtemp(root.data()) != nullptr);
  std::set<std::string_view> succeeded;
  for (std::uint64_t seed = 1; seed <= 30; ++seed) {
    const auto directory = std::filesystem::path(root) / std::to_string(seed);
    create_directory(directory);
    PosixFleet fleet({directory}, [&] { return survey_disk(directory); });
    auto report = run_workload(fleet, seed);
    if (!report) FAIL(report.error().message);
    succeeded.merge(report->succeeded);
  }
  CHECK(succeeded.size() == kKinds.size());
  std::filesystem::remove_all(root);
}

}  // namespace
}  // namespace sw::sharing
