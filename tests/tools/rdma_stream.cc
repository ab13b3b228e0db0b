// Times the daemon's RDMA reader with nothing above it: no FUSE, no read-ahead logic, and no HTTP to fall back on.
//
//   rdma-stream VOLUME_HOST:PORT FILE_ID=LENGTH... <EXPECTED
//
// Reads the needles whole and in order, and prints the seconds that it took. Control calls and CRCs are timed;
// connecting is not. Afterwards the bytes are compared with stdin, so all of them are kept in memory.
#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstring>
#include <span>
#include <string_view>
#include <thread>
#include <vector>

#include "client/chunks/rdma/rdma_reader.h"
#include "common/base/buffer_pool.h"
#include "common/base/log.h"
#include "common/base/parse.h"

namespace sw {
namespace {

// What a stream in the daemon has under way, at the filer's usual 4 MiB a needle.
constexpr std::size_t kReadsAtOnce = 8;

Result<NeedleRange> parse_needle(std::string_view word) {
  const std::vector<std::string> sides = split_list(word, '=');
  if (sides.size() != 2) return fail(Errc::kInvalid, "\"{}\" is not FILE_ID=LENGTH", word);
  NeedleRange needle;
  SW_ASSIGN(needle.id, FileId::parse(sides[0]));
  SW_ASSIGN(needle.range.length, parse_number(sides[1], 1, kGiB));
  return needle;
}

Result<std::unique_ptr<BufferPool>> pool_for(std::span<const NeedleRange> needles) {
  std::size_t granules = 0;
  for (const NeedleRange& needle : needles) granules += needle.range.length / BufferPool::kGranule + 1;
  return BufferPool::create(granules * BufferPool::kGranule);
}

Status read_all(DirectReader& reader, const HostPort& server, std::span<const NeedleRange> needles,
                std::span<Buffer> buffers) {
  std::vector<Status> outcomes(needles.size());
  std::atomic<std::size_t> next = 0;
  const auto read_on = [&] {
    for (std::size_t at = next++; at < needles.size(); at = next++) {
      const auto later = needles.subspan(at + 1);
      outcomes[at] = reader.read({.server = server,
                                  .wanted = needles[at],
                                  .verify = true,
                                  .upcoming = [later] { return std::vector(later.begin(), later.end()); }},
                                 buffers[at]);
    }
  };
  std::vector<std::jthread> threads(kReadsAtOnce);
  for (std::jthread& thread : threads) thread = std::jthread(read_on);
  threads.clear();

  for (std::size_t at = 0; at < needles.size(); ++at) {
    if (!outcomes[at]) return fail(Errc::kIo, "needle {}: {}", needles[at].id, outcomes[at].error().message);
  }
  return {};
}

bool equals_stdin(std::span<const Buffer> buffers) {
  std::vector<std::byte> expected;
  const auto comes_next = [&](const Buffer& buffer) {
    expected.resize(buffer.size());
    return std::fread(expected.data(), expected.size(), 1, stdin) == 1 &&
           std::memcmp(expected.data(), buffer.data(), buffer.size()) == 0;
  };
  return std::ranges::all_of(buffers, comes_next) && std::getchar() == EOF;
}

Status stream(const std::vector<std::string_view>& words) {
  if (words.size() < 2) return Error{Errc::kInvalid, "usage: rdma-stream VOLUME_HOST:PORT FILE_ID=LENGTH... <EXPECTED"};
  SW_ASSIGN(const HostPort server, HostPort::parse(words[0]));
  std::vector<NeedleRange> needles;
  for (const std::string_view word : std::span(words).subspan(1)) {
    SW_ASSIGN(needles.emplace_back(), parse_needle(word));
  }

  SW_ASSIGN(const auto pool, pool_for(needles));
  Env env;
  SW_ASSIGN(const auto reader, make_rdma_reader({.connect_timeout = std::chrono::seconds(30)}, *pool, env));
  std::vector<Buffer> buffers;
  buffers.reserve(needles.size());
  for (const NeedleRange& needle : needles) buffers.push_back(pool->try_take(needle.range.length).value());
  SW_TRY(reader->connect(server));

  const Instant began = system_clock().now();
  SW_TRY(read_all(*reader, server, needles, buffers));
  const std::chrono::duration<double> took = system_clock().now() - began;

  if (!equals_stdin(buffers)) return Error{Errc::kCorrupt, "the needles differ from stdin"};
  fmt::print("{}\n", took.count());
  return {};
}

}  // namespace
}  // namespace sw

int main(int argc, char** argv) {
  const sw::Status status = sw::stream({argv + 1, argv + argc});
  return status ? 0 : sw::log::report_fatal("rdma-stream", status.error());
}
