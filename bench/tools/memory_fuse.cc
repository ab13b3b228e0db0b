// sw-bench-memory-fuse FOLDER PATTERN SIZE: the least that a FUSE daemon can do, with sw-rdma-kd's settings.
// It mounts one file, "file", of SIZE bytes: those of the file PATTERN, over and over, from memory.
#include <fuse_lowlevel.h>

#include <array>
#include <filesystem>
#include <fstream>
#include <memory>

#include "common/base/buffer_pool.h"
#include "common/base/log.h"
#include "common/base/parse.h"

namespace sw {
namespace {

constexpr std::size_t kMaxTransferSize = kMiB;
constexpr unsigned kMaxBackgroundRequests = 64;
constexpr unsigned kMaxThreads = 256;
constexpr double kCacheSeconds = 1;
constexpr fuse_ino_t kFile = FUSE_ROOT_ID + 1;

struct File {
  MutableBytes pattern;
  std::uint64_t size = 0;
};

File& file_of(fuse_req_t request) {
  return *static_cast<File*>(::fuse_req_userdata(request));
}

struct stat attributes(fuse_req_t request, fuse_ino_t node) {
  struct stat status{};
  status.st_ino = node;
  status.st_nlink = 1;
  status.st_mode = node == kFile ? S_IFREG | 0444 : S_IFDIR | 0555;
  status.st_size = node == kFile ? static_cast<off_t>(file_of(request).size) : 0;
  return status;
}

void on_init(void* /*user_data*/, fuse_conn_info* connection) {
  connection->want &= ~static_cast<unsigned>(FUSE_CAP_AUTO_INVAL_DATA | FUSE_CAP_SPLICE_READ);
  connection->max_write = kMaxTransferSize;
  connection->max_background = kMaxBackgroundRequests;
}

void on_lookup(fuse_req_t request, fuse_ino_t /*parent*/, const char* name) {
  const fuse_entry_param entry{.ino = std::string_view(name) == "file" ? kFile : 0,
                               .attr = attributes(request, kFile),
                               .attr_timeout = kCacheSeconds,
                               .entry_timeout = kCacheSeconds};
  ::fuse_reply_entry(request, &entry);
}

void on_getattr(fuse_req_t request, fuse_ino_t node, fuse_file_info* /*file*/) {
  const struct stat status = attributes(request, node);
  ::fuse_reply_attr(request, &status, kCacheSeconds);
}

void on_open(fuse_req_t request, fuse_ino_t /*node*/, fuse_file_info* file) {
  file->keep_cache = 1;
  file->noflush = 1;
  ::fuse_reply_open(request, file);
}

void on_read(fuse_req_t request, fuse_ino_t /*node*/, std::size_t size, off_t offset, fuse_file_info* /*file*/) {
  File& file = file_of(request);
  const ByteRange range = ByteRange{static_cast<std::uint64_t>(offset), size}.intersect({0, file.size});
  const std::size_t start = range.offset % file.pattern.size();
  const std::size_t first = std::min(range.length, file.pattern.size() - start);
  const std::array<iovec, 2> pieces{{{&file.pattern[start], first}, {file.pattern.data(), range.length - first}}};
  ::fuse_reply_iov(request, pieces.data(), pieces.size());
}

// Into the kind of memory that the daemon replies from.
Result<std::unique_ptr<BufferPool>> read_pattern(const char* path) {
  std::error_code failure;
  const std::uintmax_t size = std::filesystem::file_size(path, failure);
  if (failure) return system_error(path, failure.value());
  if (size == 0 || size % kMaxTransferSize != 0)
    return fail(Errc::kInvalid, "{} must hold a multiple of {} bytes", path, kMaxTransferSize);
  SW_ASSIGN(auto pool, BufferPool::create(size));
  if (!std::ifstream(path).read(reinterpret_cast<char*>(pool->arena().data()), std::ssize(pool->arena())))
    return system_error(path, errno);
  return pool;
}

Status run(std::span<char*> words) {
  if (words.size() != 4) return fail(Errc::kInvalid, "give FOLDER PATTERN SIZE");
  SW_ASSIGN(const auto pool, read_pattern(words[2]));
  File file{.pattern = pool->arena()};
  SW_ASSIGN(file.size, parse_number(words[3], 0, INT64_MAX));

  const fuse_lowlevel_ops table{
      .init = on_init, .lookup = on_lookup, .getattr = on_getattr, .open = on_open, .read = on_read};
  std::string options = "-odefault_permissions";
  std::array fuse_words = {words[0], options.data()};
  fuse_args arguments = FUSE_ARGS_INIT(fuse_words.size(), fuse_words.data());
  const std::unique_ptr<fuse_session, decltype(&::fuse_session_destroy)> session(
      ::fuse_session_new(&arguments, &table, sizeof table, &file), &::fuse_session_destroy);
  ::fuse_opt_free_args(&arguments);
  if (!session || ::fuse_set_signal_handlers(session.get()) != 0 || ::fuse_session_mount(session.get(), words[1]) != 0)
    return fail(Errc::kIo, "cannot mount on {}", words[1]);

  const std::unique_ptr<fuse_loop_config, decltype(&::fuse_loop_cfg_destroy)> loop(::fuse_loop_cfg_create(),
                                                                                   &::fuse_loop_cfg_destroy);
  ::fuse_loop_cfg_set_max_threads(loop.get(), kMaxThreads);
  const int ending = ::fuse_session_loop_mt(session.get(), loop.get());
  ::fuse_session_unmount(session.get());
  ::fuse_remove_signal_handlers(session.get());
  if (ending < 0) return system_error("cannot read /dev/fuse", -ending);
  return {};
}

}  // namespace
}  // namespace sw

int main(int argc, char** argv) {
  const sw::Status status = sw::run({argv, static_cast<std::size_t>(argc)});
  return status ? 0 : sw::log::report_fatal("sw-bench-memory-fuse", status.error());
}
