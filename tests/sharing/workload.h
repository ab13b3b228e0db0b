// Short rounds of random operations on a few names that several hosts share. Each round is checked against the Model.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "common/base/mutex.h"
#include "common/base/result.h"
#include "tests/sharing/history.h"

namespace sw::sharing {

// One mount, as a program on its host sees it.
class Host {
 public:
  virtual ~Host() = default;

  // Returns an errno, or 0. A read sets the call's data.
  virtual int perform(Call& call) = 0;
};

// Runs the hosts' parts of one round, and records them. Safe from any thread.
class Journal {
 public:
  explicit Journal(std::vector<std::vector<Operation>> programs) : programs_(std::move(programs)) {}

  // If this never returns, the call under way is recorded without a result.
  void run(std::size_t number, Host& host);

  void mark_disturbed(std::size_t host);
  Round round() const;

 private:
  const std::vector<std::vector<Operation>> programs_;
  const Instant began_ = system_clock().now();

  mutable Mutex mutex_;
  Round round_ SW_GUARDED_BY(mutex_);
};

// Hosts that share a directory, which is empty at first.
class Fleet {
 public:
  virtual ~Fleet() = default;
  virtual std::size_t size() const = 0;
  virtual bool caches_names() const = 0;

  // As in Round, for the one that has just been run.
  virtual bool locks_linger() const = 0;

  // Calls journal.run() for all hosts at once, and returns when the round has no more effects to come.
  virtual void run(Journal& journal) = 0;

  // What the directory holds, without the help of any host's cache.
  virtual Result<Tree> survey() = 0;
};

// A kind of operation, and how often it is drawn.
struct Kind {
  std::string_view name;
  int weight = 0;
  Syscall syscall{};
  OpenMode mode{};
  bool on_directories = false;
  bool locks = false;
};

inline constexpr std::array<Kind, 16> kKinds = {{
    {"create", 8, Syscall::kOpen, OpenMode::kCreate},
    {"exclusive", 6, Syscall::kOpen, OpenMode::kExclusive},
    {"append", 8, Syscall::kOpen, OpenMode::kAppend},
    {"overwrite", 6, Syscall::kOpen, OpenMode::kReadWrite},
    {"update-locked", 4, Syscall::kOpen, OpenMode::kReadWrite, false, true},
    {"read", 10, Syscall::kOpen, OpenMode::kRead},
    {"truncate", 4, Syscall::kTruncate},
    {"rename", 6, Syscall::kRename},
    {"rename-noreplace", 4, Syscall::kRenameNoReplace},
    {"link", 6, Syscall::kLink},
    {"unlink", 6, Syscall::kUnlink},
    {"mkdir", 4, Syscall::kMkdir, {}, true},
    {"rmdir", 2, Syscall::kRmdir, {}, true},
    {"open-directory", 1, Syscall::kOpen, OpenMode::kRead, true},
    {"rename-directory", 2, Syscall::kRename, {}, true},
    {"rename-directory-noreplace", 2, Syscall::kRenameNoReplace, {}, true},
}};

// From their names, separated by commas; all if there are none.
Result<std::vector<Kind>> parse_kinds(std::string_view text);

// Renames bury directories where no name reaches them, so a directory is good for only so many rounds.
inline constexpr std::size_t kRoundsPerRun = 25;
inline constexpr std::size_t kOperationsPerHost = 3;

struct Report {
  std::uint64_t operations = 0;
  std::set<std::string_view> succeeded;  // the kinds that have, at least once
  Tree left;                             // at the end
};

// The seed decides the operations, but not how the hosts' calls interleave. It ends at the first round that no order
// explains, and the error shows what matters of that round.
Result<Report> run_workload(Fleet& fleet, std::uint64_t seed, std::span<const Kind> kinds = kKinds);

}  // namespace sw::sharing
