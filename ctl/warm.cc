// It reads through the mount, with the caller's own rights. What the kernel had cached never reaches the disk cache
// that way, so the daemon is then asked for the rest.
#include <fcntl.h>

#include <atomic>
#include <filesystem>
#include <thread>

#include "common/base/buffer_pool.h"
#include "common/base/mutex.h"
#include "ctl/commands.h"
#include "ctl/paths.h"
#include "ctl/terminal.h"
#include "ctl/text.h"

namespace sw::ctl {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

// A large file is read in pieces of this size, side by side. Each is long enough to count as a stream.
constexpr std::uint64_t kPiece = 256 * kMiB;
constexpr std::size_t kBarWidth = 30;

// The rest of a disk cache goes on checksums and directories.
constexpr double kFullShare = 0.9;

class Warmer {
 public:
  // Links inside a tree are not followed.
  void add(const std::string& path) {
    std::error_code failure;
    if (!fs::is_directory(path, failure)) return failure ? note_failure(path, failure.message()) : add_file(path);
    for (std::vector<fs::path> directories = {path}; !directories.empty();) {
      const fs::path directory = std::move(directories.back());
      directories.pop_back();
      for (fs::directory_iterator entry(directory, failure); !failure && entry != fs::directory_iterator();
           entry.increment(failure)) {
        std::error_code gone;
        if (entry->is_symlink(gone)) continue;
        if (entry->is_directory(gone)) directories.push_back(entry->path());
        if (entry->is_regular_file(gone)) add_file(entry->path());
      }
      if (failure) note_failure(directory, failure.message());
      const MutexLock lock(mutex_);
      progress_.show(fmt::format("{} files, {}", files_, as_size(static_cast<double>(total_))));
    }
  }

  void run(std::uint64_t jobs) {
    began_ = system_clock().now();
    std::atomic<std::uint64_t> working = jobs;
    std::vector<std::jthread> threads;
    threads.reserve(jobs);
    while (threads.size() < jobs) {
      threads.emplace_back([&] {
        const Buffer buffer = Buffer::on_heap(kMiB);
        for (std::size_t next = next_++; next < pieces_.size(); next = next_++) read(pieces_[next], buffer.bytes());
        --working;
      });
    }
    for (int tick = 0; working > 0; ++tick) {
      if (tick % 10 == 0) show_progress();
      std::this_thread::sleep_for(10ms);
    }
    const MutexLock lock(mutex_);
    progress_.show("");
  }

  // A daemon that has no disk cache, or that this user may not ask, is left out.
  void fill_disk_caches(const Arguments& given) {
    // Counting comes after all filling, since a later tree can evict an earlier one.
    for (const bool fill : {true, false}) {
      for (const std::string& path : given.operands) {
        const auto survey = call_about(path, given, "cache", {{"fill", fill}});
        if (!survey || !survey->contains("capacity_bytes")) continue;
        if (survey->contains("error")) note_failure(path, text_at(*survey, "/error"));
        if (fill) continue;
        cacheable_ += number_at(*survey, "/bytes");
        cached_ += number_at(*survey, "/cached_bytes");
        cache_capacity_ = number_at(*survey, "/capacity_bytes");
      }
    }
  }

  bool report(bool json) const {
    const Duration took = system_clock().now() - began_;
    const MutexLock lock(mutex_);
    if (json) {
      print(telemetry::to_line({{"files", files_},
                                {"bytes", done_.load()},
                                {"disk_cache_bytes", static_cast<std::uint64_t>(cached_)},
                                {"duration_ns", telemetry::in_nanoseconds(took)},
                                {"failures", failures_}}));
    } else {
      print(line(fmt::format("Read {} of {} files in {}{}", as_size(static_cast<double>(done_)), files_,
                             as_time(static_cast<double>(telemetry::in_nanoseconds(took))),
                             failures_ == 0 ? "" : fmt::format(", with {} failures", failures_))));
      if (cache_capacity_ > 0) print(line("The disk cache holds " + as_size(cached_) + " of that"));
    }
    if (cached_ < cacheable_ && cacheable_ > kFullShare * cache_capacity_) {
      complain("warm", fmt::format("{} do not fit a disk cache of {}; raise --cache-size", as_size(cacheable_),
                                   as_size(cache_capacity_)));
    }
    return failures_ == 0;
  }

 private:
  struct Piece {
    std::string path;
    ByteRange range;
  };

  void add_file(const std::string& path) {
    std::error_code failure;
    const std::uint64_t size = fs::file_size(path, failure);
    if (failure) return note_failure(path, failure.message());
    ++files_;
    total_ += size;
    for (std::uint64_t at = 0; at < size; at += kPiece) pieces_.push_back({path, {at, std::min(kPiece, size - at)}});
  }

  void read(const Piece& piece, MutableBytes buffer) {
    const UniqueFd file(::open(piece.path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
    for (std::uint64_t at = piece.range.offset; at < piece.range.end();) {
      const ssize_t count = file ? ::pread(file.get(), buffer.data(), std::min(buffer.size(), piece.range.end() - at),
                                           static_cast<off_t>(at))
                                 : -1;
      if (count < 0) note_failure(piece.path, std::generic_category().message(errno));
      if (count <= 0) return;
      at += count;
      done_ += count;
    }
  }

  void show_progress() {
    const auto done = static_cast<double>(done_);
    const auto total = static_cast<double>(std::max<std::uint64_t>(total_, 1));
    const double seconds = std::chrono::duration<double>(system_clock().now() - began_).count();
    const MutexLock lock(mutex_);
    progress_.show(fmt::format(
        "[{:<{}}] {:3.0f}%  {} of {}  {}/s", std::string(static_cast<std::size_t>(kBarWidth * done / total), '#'),
        kBarWidth, 100 * done / total, as_size(done), as_size(total), as_size(done / std::max(seconds, 0.1))));
  }

  void note_failure(const std::string& path, const std::string& why) {
    const MutexLock lock(mutex_);
    ++failures_;
    progress_.show("");
    complain(path, why);
  }

  std::vector<Piece> pieces_;
  std::uint64_t files_ = 0;
  std::uint64_t total_ = 0;
  double cacheable_ = 0;
  double cached_ = 0;
  double cache_capacity_ = 0;
  Instant began_;
  std::atomic<std::size_t> next_ = 0;
  std::atomic<std::uint64_t> done_ = 0;

  mutable Mutex mutex_;
  ProgressLine progress_ SW_GUARDED_BY(mutex_);
  std::uint64_t failures_ SW_GUARDED_BY(mutex_) = 0;
};

}  // namespace

Result<bool> warm(const Arguments& given) {
  Warmer warmer;
  for (const std::string& path : given.operands) warmer.add(path);
  warmer.run(given.jobs);
  warmer.fill_disk_caches(given);
  return warmer.report(given.json);
}

}  // namespace sw::ctl
