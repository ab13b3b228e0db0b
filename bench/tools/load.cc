// sw-bench-load METHOD WORKERS PLACE: the benchmark's readers.
//
// Each line of standard input is a job, "OFFSET LENGTH NAME", and workers take them in order. It prints the seconds
// from the first open to the last close, and then the CRC-32 of what each job read, for the caller to check.
//
//   read    threads, each with its own descriptor of the file PLACE, read 1 MiB at a time
//   skim    the same, but the CRC covers only the first 8 bytes of every 4 KiB, and so costs next to nothing
//   random  as read, with the advice that fio gives for random reads
//   map     threads share one private mapping of the file PLACE
//   files   processes open, examine, read to its end and close the file NAME in the directory PLACE
//   http    threads, each with its own connection to the server PLACE, get and skim /NAME; all of it, if OFFSET is -1
#include <fcntl.h>
#include <isa-l/crc.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstring>
#include <functional>
#include <iostream>
#include <thread>
#include <vector>

#include "bench/tools/tcp.h"
#include "common/base/bytes.h"
#include "common/base/log.h"
#include "common/base/parse.h"

namespace sw {
namespace {

constexpr std::size_t kPiece = kMiB;
constexpr std::size_t kPage = 4 * kKiB;
constexpr std::uint64_t kMaxWorkers = 256;

struct Job {
  std::int64_t offset = 0;
  std::uint64_t length = 0;
  std::string name;
};

using Crc = std::uint32_t;
using Summer = Crc (*)(Crc, Bytes);

Crc sum_all(Crc crc, Bytes bytes) {
  return ::crc32_gzip_refl(crc, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
}

Crc sum_samples(Crc crc, Bytes piece) {
  std::array<std::uint64_t, kPiece / kPage> samples;
  std::size_t count = 0;
  for (std::size_t at = 0; at + sizeof samples[0] <= piece.size(); at += kPage)
    std::memcpy(&samples[count++], &piece[at], sizeof samples[0]);
  return sum_all(crc, std::as_bytes(std::span(samples).first(count)));
}

// A failure voids the measurement, so no worker waits for the others.
void require(const Status& status) {
  if (!status) std::_Exit(log::report_fatal("sw-bench-load", status.error()));
}

template <typename T>
struct Unmap {
  std::size_t count;
  void operator()(T* start) const { ::munmap(start, count * sizeof(T)); }
};
template <typename T>
using Mapping = std::unique_ptr<T[], Unmap<T>>;

template <typename T>
Result<Mapping<T>> map(std::size_t count, int protection, int flags, int fd = -1) {
  void* start = ::mmap(nullptr, count * sizeof(T), protection, flags, fd, 0);
  if (start == MAP_FAILED) return system_error("mmap", errno);
  return Mapping<T>(static_cast<T*>(start), {count});
}

// Hands out the jobs and keeps their results, in memory that forked workers share.
struct Plan {
  std::vector<Job> jobs;
  Mapping<std::atomic<std::size_t>> next;
  Mapping<Crc> sums;

  Status work(const std::function<Result<Crc>(const Job&)>& perform) const {
    for (std::size_t at = 0; (at = next[0]++) < jobs.size();) {
      SW_ASSIGN(sums[at], perform(jobs[at]));
    }
    return {};
  }
};

Result<Plan> read_plan() {
  Plan plan;
  for (Job job; std::cin >> job.offset >> job.length >> job.name;) plan.jobs.push_back(job);
  if (!std::cin.eof() || plan.jobs.empty()) return fail(Errc::kInvalid, "give lines of OFFSET LENGTH NAME");
  constexpr int kFlags = MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE;
  SW_ASSIGN(plan.next, map<std::atomic<std::size_t>>(1, PROT_READ | PROT_WRITE, kFlags));
  SW_ASSIGN(plan.sums, map<Crc>(plan.jobs.size(), PROT_READ | PROT_WRITE, kFlags));
  return plan;
}

Result<UniqueFd> open_file(const std::string& path) {
  UniqueFd file(::open(path.c_str(), O_RDONLY));
  if (!file) return system_error(path, errno);
  return file;
}

Result<std::uint64_t> size_of(const UniqueFd& file) {
  struct stat status{};
  if (::fstat(file.get(), &status) != 0) return system_error("fstat", errno);
  return static_cast<std::uint64_t>(status.st_size);
}

// Aligned as dd's is. AMD's processors copy at a third of their speed to just past a page's start, where malloc points.
struct alignas(kPage) Piece : std::array<std::byte, kPiece> {};

// A worker's one buffer, and the reading of a job through it.
class Reader {
 public:
  explicit Reader(Summer summer) : summer_(summer) {}

  Result<Crc> read(const UniqueFd& file, const Job& job) const {
    return in_pieces(job, [&](MutableBytes piece, std::uint64_t done) {
      return ::pread(file.get(), piece.data(), piece.size(), job.offset + static_cast<off_t>(done));
    });
  }

  Result<Crc> read_file(const std::string& directory, const Job& job) const {
    SW_ASSIGN(const UniqueFd file, open_file(directory + "/" + job.name));
    SW_ASSIGN(const std::uint64_t size, size_of(file));
    SW_ASSIGN(const Crc crc, read(file, job));
    if (size != job.length || ::pread(file.get(), buffer_->data(), 1, static_cast<off_t>(size)) != 0)
      return fail(Errc::kCorrupt, "{} reads differently from what was stored: it is longer", job.name);
    return crc;
  }

  Result<Crc> get(const UniqueFd& socket, const Job& job) const {
    const std::string range =
        job.offset < 0 ? "" : fmt::format("Range: bytes={}-{}\r\n", job.offset, job.offset + job.length - 1);
    const std::string request = fmt::format("GET /{} HTTP/1.1\r\nHost: bench\r\n{}\r\n", job.name, range);
    if (::write(socket.get(), request.data(), request.size()) != std::ssize(request))
      return system_error("cannot send", errno);
    SW_TRY(skip_header(socket));
    return in_pieces(job, [&](MutableBytes piece, std::uint64_t /*done*/) {
      return ::recv(socket.get(), piece.data(), piece.size(), MSG_WAITALL);
    });
  }

 private:
  // Go's server sends a header in one piece.
  Status skip_header(const UniqueFd& socket) const {
    const ssize_t length = ::recv(socket.get(), buffer_->data(), 4 * kKiB, MSG_PEEK);
    const std::string_view text = as_text({buffer_->data(), static_cast<std::size_t>(std::max<ssize_t>(length, 0))});
    const std::size_t end = text.find("\r\n\r\n");
    if (!text.starts_with("HTTP/1.1 20") || end == std::string_view::npos)
      return fail(Errc::kIo, "the server answered '{}'", text.substr(0, text.find('\r')));
    if (::recv(socket.get(), buffer_->data(), end + 4, 0) < 0) return system_error("cannot receive", errno);
    return {};
  }

  template <typename Fill>
  Result<Crc> in_pieces(const Job& job, const Fill& fill) const {
    Crc crc = 0;
    for (std::uint64_t done = 0; done < job.length; done += kPiece) {
      const MutableBytes piece(buffer_->data(), std::min(kPiece, job.length - done));
      const ssize_t length = fill(piece, done);
      if (length < 0) return system_error("cannot read", errno);
      if (length != std::ssize(piece))
        return fail(Errc::kCorrupt, "{} reads differently from what was stored: it is shorter", job.name);
      crc = summer_(crc, piece);
    }
    return crc;
  }

  const Summer summer_;
  const std::unique_ptr<Piece> buffer_ = std::make_unique_for_overwrite<Piece>();
};

using Worker = std::function<Status()>;

Status in_threads(std::uint64_t count, const Worker& worker) {
  std::vector<std::jthread> threads;
  while (threads.size() < count) threads.emplace_back([&] { require(worker()); });
  return {};
}

Status in_processes(std::uint64_t count, const Worker& worker) {
  for (std::uint64_t started = 0; started < count; ++started) {
    const pid_t child = ::fork();
    if (child < 0) return system_error("fork", errno);
    if (child > 0) continue;
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    require(worker());
    std::_Exit(0);
  }
  for (int status = 0; ::wait(&status) > 0;) {
    if (status != 0) return fail(Errc::kIo, "a worker failed");
  }
  return {};
}

Status read_ranges(const Plan& plan, const std::string& path, Summer summer, int advice) {
  SW_ASSIGN(const UniqueFd file, open_file(path));
  ::posix_fadvise(file.get(), 0, 0, advice);
  const Reader reader(summer);
  return plan.work([&](const Job& job) { return reader.read(file, job); });
}

Status read_files(const Plan& plan, const std::string& directory) {
  const Reader reader(sum_all);
  return plan.work([&](const Job& job) { return reader.read_file(directory, job); });
}

Status get_needles(const Plan& plan, const std::string& server) {
  SW_ASSIGN(const sockaddr_in address, socket_address(server));
  SW_ASSIGN(const UniqueFd socket, connect_to(address));
  const Reader reader(sum_samples);
  return plan.work([&](const Job& job) { return reader.get(socket, job); });
}

Status read_mapped(const Plan& plan, const std::string& path, std::uint64_t workers) {
  SW_ASSIGN(const UniqueFd file, open_file(path));
  SW_ASSIGN(const std::uint64_t size, size_of(file));
  SW_ASSIGN(const auto bytes, map<std::byte>(size, PROT_READ, MAP_PRIVATE, file.get()));
  return in_threads(workers, [&] {
    return plan.work([&](const Job& job) -> Result<Crc> {
      if (job.offset + job.length > size)
        return fail(Errc::kCorrupt, "{} reads differently from what was stored: it is shorter", path);
      return sum_all(0, {&bytes[job.offset], job.length});
    });
  });
}

Status perform(std::string_view method, std::uint64_t workers, const std::string& place, const Plan& plan) {
  const auto ranges = [&](Summer summer, int advice) {
    return in_threads(workers, [&] { return read_ranges(plan, place, summer, advice); });
  };
  if (method == "read") return ranges(sum_all, POSIX_FADV_NORMAL);
  if (method == "skim") return ranges(sum_samples, POSIX_FADV_NORMAL);
  if (method == "random") return ranges(sum_all, POSIX_FADV_RANDOM);
  if (method == "map") return read_mapped(plan, place, workers);
  if (method == "files") return in_processes(workers, [&] { return read_files(plan, place); });
  if (method == "http") return in_threads(workers, [&] { return get_needles(plan, place); });
  return fail(Errc::kInvalid, "no method '{}'", method);
}

Status run(std::span<char*> words) {
  if (words.size() != 4) return fail(Errc::kInvalid, "give METHOD WORKERS PLACE");
  SW_ASSIGN(const std::uint64_t workers, parse_number(words[2], 1, kMaxWorkers));
  SW_ASSIGN(const Plan plan, read_plan());
  const auto began = std::chrono::steady_clock::now();
  SW_TRY(perform(words[1], workers, words[3], plan));
  fmt::print("{}\n", std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count());
  for (const Crc crc : std::span(plan.sums.get(), plan.jobs.size())) fmt::print("{}\n", crc);
  return {};
}

}  // namespace
}  // namespace sw

int main(int argc, char** argv) {
  sw::require(sw::run({argv, static_cast<std::size_t>(argc)}));
}
