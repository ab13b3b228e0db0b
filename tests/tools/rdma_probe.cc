// Posts one RDMA READ with the address and key that it is given, so that tests can see what a key opens.
//
//   rdma-probe HOST:PORT ADDRESS RKEY LENGTH [--client-id N] [--hold | --repeat]
//
// Exit status 0: the bytes are on stdout. 3: the READ failed, and its completion status is on stderr. 1: no READ was
// posted. With --hold it closes stdout after a good READ, and stays connected until stdin closes. With
// --repeat it then READs again and again until that fails; status 4 means that the bytes changed.
#include <cstdio>
#include <cstring>
#include <limits>
#include <span>
#include <string_view>
#include <thread>
#include <vector>

#include "common/base/buffer_pool.h"
#include "common/base/log.h"
#include "common/base/parse.h"
#include "common/rdma/connection.h"

namespace sw {
namespace {

constexpr int kReadFailed = 3;
constexpr int kOtherBytes = 4;
constexpr Duration kBetweenRepeats = std::chrono::milliseconds(5);
constexpr Duration kTimeout = std::chrono::seconds(30);
constexpr std::uint64_t kAny = std::numeric_limits<std::uint64_t>::max();

struct Request {
  HostPort peer;
  rdma::RemoteRange source;
  rdma::ClientId client{};
  bool hold = false;
  bool repeat = false;
};

Result<Request> parse_request(const std::vector<std::string_view>& words) {
  const Error usage{Errc::kInvalid,
                    "usage: rdma-probe HOST:PORT ADDRESS RKEY LENGTH [--client-id N] [--hold | --repeat]"};
  if (words.size() < 4) return usage;
  Request request;
  SW_ASSIGN(request.peer, HostPort::parse(words[0]));
  SW_ASSIGN(request.source.address, parse_number(words[1], 0, kAny));
  SW_ASSIGN(request.source.key, parse_number(words[2], 0, std::numeric_limits<std::uint32_t>::max()));
  SW_ASSIGN(request.source.length, parse_number(words[3], 1, kGiB));
  for (std::size_t at = 4; at < words.size(); ++at) {
    if (words[at] == "--hold") {
      request.hold = true;
    } else if (words[at] == "--repeat") {
      request.repeat = true;
    } else if (words[at] == "--client-id" && at + 1 < words.size()) {
      SW_ASSIGN(const std::uint64_t client, parse_number(words[++at], 0, kAny));
      request.client = rdma::ClientId{client};
    } else {
      return usage;
    }
  }
  return request;
}

Result<int> probe(const std::vector<std::string_view>& words) {
  SW_ASSIGN(const Request request, parse_request(words));
  const std::size_t granules = request.source.length / BufferPool::kGranule + 1;
  SW_ASSIGN(const auto pool, BufferPool::create(granules * BufferPool::kGranule));
  SW_ASSIGN(const auto connector, rdma::Connector::open({}, pool->arena(), kTimeout));
  SW_ASSIGN(auto queue_pair, connector->connect({request.peer}, request.client, kTimeout));
  rdma::Connection connection(std::move(queue_pair));

  Buffer buffer = pool->try_take(request.source.length).value();
  const auto read = [&] {
    const Status status = connection.read(request.source, buffer, kTimeout);
    if (!status) fmt::print(stderr, "{}\n", status.error().message);
    return status.ok();
  };
  if (!read()) return kReadFailed;
  if (std::fwrite(buffer.data(), buffer.size(), 1, stdout) != 1 || std::fclose(stdout) != 0) {
    return fail(Errc::kIo, "can't write to stdout");
  }
  while (request.hold && std::getchar() != EOF) {
  }
  if (!request.repeat) return 0;

  const std::vector first(buffer.bytes().begin(), buffer.bytes().end());
  while (std::memcmp(buffer.data(), first.data(), first.size()) == 0) {
    std::this_thread::sleep_for(kBetweenRepeats);
    std::memset(buffer.data(), 0, buffer.size());
    if (!read()) return kReadFailed;
  }
  return kOtherBytes;
}

}  // namespace
}  // namespace sw

int main(int argc, char** argv) {
  const auto status = sw::probe({argv + 1, argv + argc});
  return status ? *status : sw::log::report_fatal("rdma-probe", status.error());
}
