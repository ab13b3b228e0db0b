// Volume servers in memory, behind the HTTP and filer seams, for the faults and races that real ones can't be told to
// produce.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <random>

#include "client/file/file_reader.h"
#include "common/seaweed/checksum.h"

namespace sw::testing {

struct CannedResponse final : HttpResponse {
  unsigned code = 200;
  std::map<std::string, std::string, std::less<>> headers;
  std::string body;
  std::size_t sent = 0;

  unsigned status() const override { return code; }
  std::string_view header(std::string_view name) const override {
    const auto found = headers.find(name);
    return found == headers.end() ? std::string_view() : found->second;
  }
  std::optional<std::uint64_t> content_length() const override { return body.size(); }
  Result<std::size_t> read(MutableBytes out) override {
    const std::size_t count = body.copy(reinterpret_cast<char*>(out.data()), out.size(), sent);
    sent += count;
    return count;
  }
};

class FakeVolumes final : public HttpClient {
 public:
  using Tamper = std::function<void(const HttpRequest&, CannedResponse&)>;

  Chunk store(std::uint64_t offset, std::string bytes, bool with_sums = false) {
    const std::lock_guard lock(mutex_);
    const std::uint64_t needle = needles_.size() + 1;
    Chunk chunk{.id = {.needle = NeedleId{needle}}, .range = {offset, bytes.size()}, .stamp = std::ssize(needles_)};
    const std::uint32_t crc = crc32c(as_bytes(bytes));
    BlockSums sums(bytes.size());
    sums.append(as_bytes(bytes));
    needles_["/" + chunk.id.str()] = {std::move(bytes), crc, with_sums ? sums.str() : ""};
    return chunk;
  }

  Result<std::unique_ptr<HttpResponse>> send(const HttpRequest& request) override {
    auto response = std::make_unique<CannedResponse>();
    std::unique_lock lock(mutex_);
    if (request.method == "PUT") {
      std::string body;
      for (const Bytes piece : request.body) body += as_text(piece);
      bytes_stored += body.size();
      needles_[request.target] = {body, crc32c(as_bytes(body)), ""};
      response->code = 201;
      return response;
    }
    const auto found = needles_.find(request.target.substr(0, request.target.find('?')));
    if (found == needles_.end()) {
      response->code = 404;
      return response;
    }
    const auto [bytes, crc, sums] = found->second;
    lock.unlock();
    response->headers["ETag"] = fmt::format("\"{:08x}\"", crc);
    response->headers["Content-Length"] = std::to_string(bytes.size());
    response->headers[std::string(kBlockSumsPair)] = sums;
    if (constexpr std::string_view kRange = "Range: bytes="; request.headers.starts_with(kRange)) {
      const std::size_t first = std::stoul(request.headers.substr(kRange.size()));
      const std::size_t last = std::stoul(request.headers.substr(request.headers.find('-') + 1));
      response->code = 206;
      response->headers["Content-Range"] = fmt::format("bytes {}-{}/{}", first, last, bytes.size());
      response->body = bytes.substr(first, last - first + 1);
    } else {
      response->body = bytes;
    }
    bytes_sent += response->body.size();
    lock.lock();
    if (tamper_) tamper_(request, *response);
    return response;
  }

  void remove(FileId id) {
    const std::lock_guard lock(mutex_);
    needles_.erase("/" + id.str());
  }

  // Safe while fetches ahead are under way.
  void tamper_with(Tamper tamper) {
    const std::lock_guard lock(mutex_);
    tamper_ = std::move(tamper);
  }

  std::atomic<std::uint64_t> bytes_sent = 0;
  std::atomic<std::uint64_t> bytes_stored = 0;

 private:
  struct Needle {
    std::string bytes;
    std::uint32_t crc = 0;
    std::string sums;
  };

  std::mutex mutex_;
  Tamper tamper_;
  std::map<std::string, Needle> needles_;
};

// Says that every volume is on servers "a" and "b".
class TwoReplicas final : public VolumeLocator {
 public:
  Result<std::vector<VolumeLocation>> locate(VolumeId /*volume*/) override {
    return std::vector<VolumeLocation>{{{"a", 1}}, {{"b", 1}}};
  }

  Result<std::vector<Assignment>> assign(const AssignRequest& /*wanted*/) override {
    const FileId id{VolumeId{1}, NeedleId{++last_needle_}};
    return std::vector<Assignment>{{.id = id, .name = id.str(), .location = {{"a", 1}}}};
  }

  FilerCapabilities capabilities() const override { return {}; }
  bool places_alike(const FilerPath& /*directory*/) override { return true; }

 private:
  std::atomic<std::uint64_t> last_needle_ = 0;
};

// The daemon's read path on top of those two, with very little memory.
struct ReadStack {
  explicit ReadStack(Fetcher::Direct direct = Error{Errc::kUnsupported, "RDMA disabled"})
      : fetcher(directory, needles, std::move(direct), {}, env) {}

  static Result<std::string> read(FileReader& reader, ByteRange range) {
    ReadReply reply;
    SW_TRY(reader.read(range, reply));
    std::string bytes(reply.size(), 'x');
    reply.copy_to(std::as_writable_bytes(std::span(bytes)));
    return bytes;
  }

  Env env;
  FakeVolumes volumes;
  TwoReplicas locator;
  VolumeDirectory directory{locator, {}, system_clock()};
  std::unique_ptr<BufferPool> scratch = *BufferPool::create(kMiB);
  HttpNeedles needles{volumes, *scratch, VolumeAccess::kDirect, locator, env.keyring};
  std::unique_ptr<BufferPool> pool = *BufferPool::create(3 * kMiB);
  Fetcher fetcher;
  ClusterSource cluster{fetcher};
  ChunkCache cache{cluster, *pool, env};
};

inline std::string noise(std::size_t size, unsigned seed) {
  std::minstd_rand random(seed + 1);
  std::string bytes(size, '\0');
  for (char& byte : bytes) byte = static_cast<char>(random() >> 8);
  return bytes;
}

}  // namespace sw::testing
