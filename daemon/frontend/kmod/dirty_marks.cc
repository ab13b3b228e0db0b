#include "daemon/frontend/kmod/dirty_marks.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <fstream>

#include "common/base/log.h"
#include "common/base/parse.h"
#include "common/base/unique_fd.h"
#include "daemon/frontend/kmod/wire.h"

namespace sw::kmod {
namespace {

Error unusable(const std::filesystem::path& directory, int error_number) {
  return fail(Errc::kIo, "{}; give --state-dir a local directory that this user may write",
              system_error("cannot keep state in " + directory.string(), error_number).message);
}

}  // namespace

Result<std::unique_ptr<DirtyMarks>> DirtyMarks::open(const std::filesystem::path& state_dir) {
  const std::filesystem::path directory = state_dir / "unflushed.v1";
  std::error_code problem;
  std::filesystem::create_directories(state_dir, problem);
  if (problem) return unusable(state_dir, problem.value());
  if ((::mkdir(directory.c_str(), 0700) != 0 && errno != EEXIST) ||
      ::access(directory.c_str(), R_OK | W_OK | X_OK) != 0) {
    return unusable(directory, errno);
  }
  return std::unique_ptr<DirtyMarks>(new DirtyMarks(directory));
}

Status DirtyMarks::inherit(bool writers_gone) {
  const MutexLock lock(mutex_);
  std::error_code problem;
  for (std::filesystem::directory_iterator at(directory_, problem), end; !problem && at != end; at.increment(problem)) {
    const auto inode = parse_digits(at->path().filename().string());
    if (!inode) continue;
    std::string path(kMaxPathLength, '\0');
    path.resize(std::ifstream(at->path()).read(path.data(), kMaxPathLength).gcount());
    log::error("the last writes to {} may have been lost with an earlier daemon", path);
    if (writers_gone) {
      remove(*inode);
    } else {
      losses_[*inode] = {std::move(path)};
    }
  }
  return problem ? unusable(directory_, problem.value()) : Status();
}

Status DirtyMarks::mark(const NodeRef& node, std::string_view path) const {
  const std::filesystem::path file = directory_ / std::to_string(node.inode());
  const UniqueFd fd(::open(file.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600));
  if (!fd || ::write(fd.get(), path.data(), path.size()) < 0) return unusable(directory_, errno);
  return {};
}

void DirtyMarks::unmark(const NodeRef& node) const {
  remove(node.inode());
}

Status DirtyMarks::check(const NodeRef& node, std::string_view path) {
  const MutexLock lock(mutex_);
  Status status;
  for (auto& [inode, loss] : losses_) {
    if (inode != node.inode() && loss.path != path) continue;
    loss.reported = true;
    status = fail(Errc::kIo, "writes to {} were lost with an earlier daemon", loss.path);
  }
  return status;
}

void DirtyMarks::closed(const NodeRef& node, std::string_view path) {
  end_losses(&node, path, true);
}

void DirtyMarks::discard(const NodeRef* node, std::string_view path) {
  end_losses(node, path, false);
}

void DirtyMarks::end_losses(const NodeRef* node, std::string_view path, bool only_reported) {
  const MutexLock lock(mutex_);
  std::erase_if(losses_, [&](const auto& entry) {
    const auto& [inode, loss] = entry;
    const bool ends =
        (loss.path == path || (node != nullptr && inode == node->inode())) && (loss.reported || !only_reported);
    if (ends) remove(inode);
    return ends;
  });
}

void DirtyMarks::remove(std::uint64_t inode) const {
  ::unlink((directory_ / std::to_string(inode)).c_str());
}

}  // namespace sw::kmod
