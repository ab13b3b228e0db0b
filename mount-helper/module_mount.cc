#include "mount-helper/module_mount.h"

#include <fcntl.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "daemon/host/mount_table.h"

namespace sw::helper {
namespace {

namespace fs = std::filesystem;

constexpr int kDirectoryOnly = O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;

// A place that only root can reach, where a mount is made ready before it is shown. It is empty again afterwards.
class Stage {
 public:
  explicit Stage(const char* name) : path_(fs::path(host::kUnitsDir) / name) {
    clear();  // after a helper that was killed
    ::mkdir(path_.c_str(), 0700);
  }
  Stage(const Stage&) = delete;
  Stage& operator=(const Stage&) = delete;
  ~Stage() { clear(); }

  const char* path() const { return path_.c_str(); }

 private:
  void clear() const {
    ::umount2(path(), MNT_DETACH | UMOUNT_NOFOLLOW);
    ::rmdir(path());
  }

  const fs::path path_;
};

// A directory of the module's file system, and the way from it to the one that is wanted.
struct Start {
  UniqueFd directory;
  fs::path rest;
};

// Two file systems of the module would have separate caches, and miss each other's changes.
std::optional<Start> find_visible(const fs::path& wanted) {
  for (const host::Mount& mount : host::mounts()) {
    const fs::path rest = wanted.lexically_relative(mount.root);
    if (mount.type != host::kModuleType || rest.empty() || *rest.begin() == "..") continue;
    UniqueFd directory(::open(mount.point.c_str(), kDirectoryOnly));
    if (host::mount_of(directory.get()).value_or(host::Mount()).id == mount.id)
      return Start{std::move(directory), rest};
  }
  return std::nullopt;
}

// The module never asks for its root's attributes, but takes them from the answer to a change.
Status learn_root(const Job& job, const char* root, bool is_filers_root, const struct stat& covered) {
  const bool answered = ::chown(root, static_cast<uid_t>(-1), static_cast<gid_t>(-1)) == 0;
  if (answered && (!is_filers_root || (::chown(root, covered.st_uid, covered.st_gid) == 0 &&
                                       ::chmod(root, covered.st_mode & 07777) == 0))) {
    return {};
  }
  return system_error(fmt::format("the module's mount of {} does not answer", job.source), errno);
}

// Follows no link and enters no other mount, since either would lead out of the filer. As under FUSE, a missing
// directory is made unless the mount is read-only.
Result<UniqueFd> descend(Start start, const Job& job, const struct stat& covered) {
  const int inside = host::mount_of(start.directory.get()).value_or(host::Mount()).id;
  const bool may_create = !job.settings().mount_flags.read_only();
  UniqueFd directory = std::move(start.directory);
  for (const fs::path& name : start.rest) {
    if (name == ".") continue;
    UniqueFd next(::openat(directory.get(), name.c_str(), kDirectoryOnly));
    if (!next && errno == ENOENT && may_create && ::mkdirat(directory.get(), name.c_str(), 0700) == 0) {
      next.reset(::openat(directory.get(), name.c_str(), kDirectoryOnly));
      const std::string made = path_through(next.get());
      if (::chown(made.c_str(), covered.st_uid, covered.st_gid) != 0 ||
          ::chmod(made.c_str(), covered.st_mode & 07777) != 0) {
        return system_error("cannot hand over the new directory " + name.string(), errno);
      }
    }
    const int failure = next ? EXDEV : errno;
    if (!next || host::mount_of(next.get()).value_or(host::Mount()).id != inside) {
      return fail(Errc::kIo, "{}; name a directory that the filer has",
                  system_error("cannot reach " + job.settings().vfs.root.str(), failure).message);
    }
    directory = std::move(next);
  }
  return directory;
}

Status bind_mount(const std::string& from, const std::string& to, const Job& job) {
  if (::mount(from.c_str(), to.c_str(), nullptr, MS_BIND, nullptr) == 0) return {};
  return system_error("cannot mount on " + job.point.string(), errno);
}

}  // namespace

Status mount_module(const Job& job, const FilerPath& served) {
  const fs::path wanted =
      fs::path("/") / job.settings().vfs.root.str().substr(served.is_root() ? 0 : served.str().size());
  struct stat covered{};
  if (::fstat(job.directory.get(), &covered) != 0) return system_error("cannot examine " + job.point.string(), errno);

  const Stage whole("whole");
  const Stage part("part");
  std::optional<Start> start = find_visible(wanted);
  if (!start) {
    if (::mount(job.source.c_str(), whole.path(), host::kModuleType, 0, nullptr) != 0) {
      return fail(Errc::kIo, "{}; try -o frontend=fuse", system_error("cannot mount the module", errno).message);
    }
    SW_TRY(learn_root(job, whole.path(), served.is_root() && wanted == "/", covered));
    start = Start{UniqueFd(::open(whole.path(), kDirectoryOnly)), wanted.relative_path()};
  }
  SW_ASSIGN(const UniqueFd directory, descend(*std::move(start), job, covered));
  SW_TRY(bind_mount(path_through(directory.get()), part.path(), job));
  // Otherwise, what is later mounted inside one of the two would appear in the other.
  ::mount(nullptr, part.path(), nullptr, MS_PRIVATE, nullptr);
  SW_TRY(set_mount_flags(part.path(), job.settings().mount_flags));
  return bind_mount(part.path(), path_through(job.directory.get()), job);
}

Status set_mount_flags(const std::filesystem::path& point, const host::MountFlags& flags) {
  // With no flag about access times, the old one would stay.
  if (::mount(nullptr, point.c_str(), nullptr, MS_REMOUNT | MS_BIND | MS_RELATIME | flags.bits, nullptr) == 0)
    return {};
  return system_error("cannot set the flags of " + point.string(), errno);
}

}  // namespace sw::helper
