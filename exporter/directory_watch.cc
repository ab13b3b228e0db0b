#include "exporter/directory_watch.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>

#include "exporter/volume_files.h"

namespace sw::exporter {
namespace {

constexpr std::uint32_t kNameChanges = IN_CREATE | IN_DELETE | IN_MOVE;
constexpr std::uint32_t kLosses = IN_Q_OVERFLOW | IN_IGNORED | IN_MOVE_SELF;

// The kernel's usual queue holds half of this. A server that writes faster than we read must not keep us here.
constexpr std::size_t kMaxEventsAtOnce = 32'768;

// On these, every change goes through this kernel and this very inode.
bool is_local(const struct statfs& system) {
  constexpr std::uint32_t kZfsMagic = 0x2fc12fc1;
  constexpr auto kLocal = std::to_array<std::uint32_t>(
      {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC, F2FS_SUPER_MAGIC, TMPFS_MAGIC, kZfsMagic});
  return std::ranges::count(kLocal, static_cast<std::uint32_t>(system.f_type)) != 0;
}

void add_event(std::uint32_t mask, std::string_view name, DirectoryWatch::News& news) {
  if ((mask & kLosses) != 0) news.incomplete = true;
  const auto id = volume_id_in(name.substr(0, name.rfind('.')));
  if (!id) return;
  if ((mask & IN_MODIFY) != 0) news.written.insert(*id);
  if ((mask & kNameChanges) != 0 || ((mask & IN_CLOSE) != 0 && name.ends_with(".dat"))) news.disturbed.insert(*id);
}

}  // namespace

DirectoryWatch::DirectoryWatch() : inotify_(::inotify_init1(IN_NONBLOCK | IN_CLOEXEC)) {}

bool DirectoryWatch::cover(const ReadOnlyFile& file) const {
  struct statfs system{};
  if (::fstatfs(file.fd(), &system) != 0 || !is_local(system)) return false;
  // The news goes to the directory of the name that the writer used.
  struct statx name{};
  if (::statx(AT_FDCWD, file.path().c_str(), AT_SYMLINK_NOFOLLOW, STATX_TYPE | STATX_NLINK, &name) != 0) return false;
  if (!S_ISREG(name.stx_mode) || name.stx_nlink != 1 || (name.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0) {
    return false;
  }
  const auto directory = std::filesystem::path(file.path()).parent_path();
  return ::inotify_add_watch(inotify_.get(), directory.c_str(), IN_MODIFY | IN_CLOSE | IN_MOVE_SELF | kNameChanges) >=
         0;
}

DirectoryWatch::News DirectoryWatch::take_news() const {
  News news;
  std::array<char, 16 * kKiB> buffer;
  for (std::size_t events = 0; events < kMaxEventsAtOnce;) {
    const ssize_t count = ::read(inotify_.get(), buffer.data(), buffer.size());
    if (count <= 0) return news;
    for (std::size_t at = 0; at < static_cast<std::size_t>(count); ++events) {
      inotify_event event{};
      std::memcpy(&event, buffer.data() + at, sizeof event);
      at += sizeof event;
      add_event(event.mask, event.len == 0 ? "" : buffer.data() + at, news);
      at += event.len;
    }
  }
  news.incomplete = true;
  return news;
}

}  // namespace sw::exporter
