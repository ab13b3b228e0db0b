#include "tests/sharing/posix_fleet.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <latch>
#include <thread>

#include "common/base/bytes.h"
#include "common/base/unique_fd.h"
#include "common/seaweed/file_id.h"

namespace sw::sharing {
namespace {

// In the order of OpenMode.
constexpr std::array kOpenFlags = {O_RDONLY, O_RDWR, O_WRONLY | O_APPEND, O_WRONLY | O_CREAT | O_TRUNC,
                                   O_WRONLY | O_CREAT | O_EXCL};

class PosixHost final : public Host {
 public:
  explicit PosixHost(std::filesystem::path directory) : directory_(std::move(directory)) {}

  int perform(Call& call) override { return invoke(call) < 0 ? errno : 0; }

 private:
  ssize_t invoke(Call& call) {
    const std::filesystem::path path = directory_ / call.path;
    const std::filesystem::path new_path = directory_ / call.new_path;
    const auto offset = static_cast<off_t>(call.offset);
    switch (call.syscall) {
      case Syscall::kOpen:
        file_ = UniqueFd(::open(path.c_str(), kOpenFlags.at(raw(call.mode)), 0644));
        return file_.get();
      case Syscall::kLock:
        return ::flock(file_.get(), LOCK_EX | LOCK_NB);
      case Syscall::kRead:
        return read_into(call.data);
      case Syscall::kWrite:
        return ::pwrite(file_.get(), call.data.data(), call.data.size(), offset);  // Linux lets O_APPEND win
      case Syscall::kClose:
        return ::close(file_.release());
      case Syscall::kTruncate:
        return ::truncate(path.c_str(), offset);
      case Syscall::kRename:
        return ::rename(path.c_str(), new_path.c_str());
      case Syscall::kRenameNoReplace:
        return ::renameat2(AT_FDCWD, path.c_str(), AT_FDCWD, new_path.c_str(), RENAME_NOREPLACE);
      case Syscall::kLink:
        return ::link(path.c_str(), new_path.c_str());
      case Syscall::kUnlink:
        return ::unlink(path.c_str());
      case Syscall::kMkdir:
        return ::mkdir(path.c_str(), 0755);
      case Syscall::kRmdir:
        return ::rmdir(path.c_str());
    }
    return 0;
  }

  ssize_t read_into(std::string& data) const {
    data.resize(4 * kKiB);
    const ssize_t count = ::read(file_.get(), data.data(), data.size());
    data.resize(static_cast<std::size_t>(std::max<ssize_t>(count, 0)));
    return count;
  }

  const std::filesystem::path directory_;
  UniqueFd file_;
};

}  // namespace

void PosixFleet::run(Journal& journal) {
  std::latch start(std::ssize(views_));
  std::vector<std::jthread> threads;
  threads.reserve(views_.size());
  for (std::size_t number = 0; number < views_.size(); ++number) {
    threads.emplace_back([&, number] {
      PosixHost host(views_[number]);
      start.arrive_and_wait();
      journal.run(number, host);
    });
  }
}

}  // namespace sw::sharing
