// What several hosts did to shared names, when, and with what result.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/base/clock.h"

namespace sw::sharing {

enum class Syscall {
  kOpen,
  kLock,  // flock(LOCK_EX | LOCK_NB)
  kRead,  // of the whole file
  kWrite,
  kClose,
  kTruncate,
  kRename,
  kRenameNoReplace,
  kLink,
  kUnlink,
  kMkdir,
  kRmdir,
};

// kCreate has O_TRUNC too.
enum class OpenMode { kRead, kReadWrite, kAppend, kCreate, kExclusive };

// One system call. A host makes one at a time, and has at most one file open.
struct Call {
  Syscall syscall{};
  std::string path;
  std::string new_path;    // of a rename or a link
  OpenMode mode{};         // of the file that it opens or uses
  std::size_t offset = 0;  // of a write that is no append; for a truncate, the size
  std::string data;        // to write, or as it was read

  std::size_t host = 0;
  std::optional<int> error;  // an errno, or 0. Nothing if the host died first.
  Duration start{};
  Duration end = Duration::max();

  bool succeeded() const { return error == 0; }
  bool is_rename() const { return syscall == Syscall::kRename || syscall == Syscall::kRenameNoReplace; }
  bool takes_a_name_away() const { return is_rename() || syscall == Syscall::kUnlink || syscall == Syscall::kRmdir; }
  bool uses_descriptor() const { return syscall >= Syscall::kLock && syscall <= Syscall::kClose; }
};

// A call by path, or all the calls from an open to its close.
using Operation = std::vector<Call>;

struct File {
  std::string data;
  std::string first_name;  // of its hard links, in sorted order
  bool linked = false;     // it has had several names, or somebody has tried to give it another

  bool operator==(const File& other) const { return data == other.data && first_name == other.first_name; }
};

// By path. A directory has no File.
using Tree = std::map<std::string, std::optional<File>>;

// The operations between two moments at which nothing was under way.
struct Round {
  Tree before;
  std::vector<Operation> operations;
  std::optional<Tree> after;  // nothing if any will do

  bool cached_names = false;        // the kernels may use names that they looked up earlier in the round
  std::set<std::size_t> disturbed;  // the hosts that have met a fault of the network, or have died
  bool locks_linger = false;        // a lock may outlast its file's close, even one of an earlier round
};

std::string describe(const Call& call);
std::string describe(const Tree& tree);
std::string describe(const Round& round);

}  // namespace sw::sharing
