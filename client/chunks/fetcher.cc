#include "client/chunks/fetcher.h"

#include <algorithm>

#include "common/base/interrupt.h"
#include "common/base/log.h"
#include "common/base/retry.h"

namespace sw {
namespace {

// The kernel asks again for a page that it failed to read ahead, which must not double the caller's wait.
constexpr Duration kGivingUpHolds = std::chrono::seconds(1);
constexpr std::size_t kMaxGivenUp = 4096;

Error not_located(FileId id, const Error& why) {
  return fail(why.code, "needle {}; {}", id, why.message);
}

}  // namespace

const char* rdma_ineligibility(const Chunk& chunk) {
  if (chunk.manifest) return "manifest";
  if (!chunk.cipher_key.empty()) return "encrypted";
  if (chunk.compressed) return "gzip";
  return nullptr;
}

// One needle's way through its replicas.
//
//   kLocate --> kRdma, on the nearest replicas in turn
//      |          `--(failure)------------> kHttp --(failure)--> kHttp, on the next replica
//      `--(RDMA is not wanted, or has been tried)---^   `--(there is none)--> kRelocate
//
//   kRelocate --(all have answered, and it is the first round)--> kLocate
//
// Success or a lack of block sums leads to kDone from anywhere, and so does an interrupt, except in kRdma. So does
// kRelocate, if it does not lead to kLocate.
class Fetcher::Fetch {
 public:
  using HttpRequester = std::function<Status(const HostPort&)>;

  // With `read` and `destination`, RDMA is tried first. The references must outlive it.
  Fetch(Fetcher& fetcher, FileId id, const HttpRequester& request, const ChunkRead* read = nullptr,
        Buffer* destination = nullptr)
      : fetcher_(fetcher),
        id_(id),
        request_(request),
        read_(read),
        destination_(destination),
        wants_rdma_(read != nullptr),
        may_relocate_(read == nullptr || !read->speculative) {}

  Status run() {
    for (Step step = Step::kLocate; step != Step::kDone;) {
      if (step == Step::kLocate) step = locate();
      if (step == Step::kRdma) step = try_rdma();
      if (step == Step::kHttp) step = try_http();
      if (step == Step::kRelocate) step = relocate();
    }
    return outcome_;
  }

 private:
  enum class Step { kLocate, kRdma, kHttp, kRelocate, kDone };

  Step locate() {
    auto found = fetcher_.volumes_.replicas(id_);
    if (!found) {
      outcome_ = not_located(id_, found.error());
      return outcome_.failed_with(Errc::kInterrupted) ? Step::kDone : Step::kRelocate;
    }
    replicas_ = *std::move(found);
    next_ = 0;
    http_failure_ = {Errc::kNotFound};
    return std::exchange(wants_rdma_, false) ? Step::kRdma : Step::kHttp;
  }

  Step try_rdma() {
    const auto sums = fetcher_.read_nearest_by_rdma(replicas_, *read_, *destination_);
    if (!sums) return fall_back(sums.error().message);
    outcome_ = fetcher_.check_part(*read_, destination_->bytes(), *sums);
    return outcome_ || outcome_.failed_with(Errc::kNoChecksum) ? Step::kDone : fall_back("bad CRC");
  }

  Step fall_back(std::string_view reason) {
    const std::uint64_t length = read_->range.length;
    fetcher_.note_fallback(id_, length, reason);
    // The reader keeps a buffer to which the card may still write.
    if (destination_->size() != length) *destination_ = Buffer::on_heap(length);
    return Step::kHttp;
  }

  Step try_http() {
    const HostPort& server = replicas_[next_].address;
    outcome_ = request_(server);
    if (outcome_ || outcome_.failed_with(Errc::kInterrupted) || outcome_.failed_with(Errc::kNoChecksum)) {
      return Step::kDone;
    }
    const Error& error = outcome_.error();
    if (error.code == Errc::kUnavailable) fetcher_.volumes_.suspect(server);
    if (error.code == Errc::kCorrupt) log::warning("needle {} on {}: {}", id_, server, error.message);
    // A server that is away may yet have the needle, so that outranks the others' answers.
    if (http_failure_.code != Errc::kUnavailable && error.code != Errc::kNotFound) http_failure_.code = error.code;
    http_failure_.message += fmt::format("; {}: {}", server, error.message);
    if (++next_ < replicas_.size()) return Step::kHttp;

    // A server says the same of a needle that it lacks as of a volume that is unmounted.
    const bool unconfirmed = http_failure_.code == Errc::kNotFound && !replicas_.confirmed();
    outcome_ = fail(unconfirmed ? Errc::kUnavailable : http_failure_.code, "needle {}{}{}", id_, http_failure_.message,
                    unconfirmed ? "; the filer names no server for its volume" : "");
    return Step::kRelocate;
  }

  Step relocate() {
    if (outcome_.failed_with(Errc::kUnavailable) || !std::exchange(may_relocate_, false)) return Step::kDone;
    fetcher_.volumes_.invalidate(id_.volume);
    return Step::kLocate;
  }

  Fetcher& fetcher_;
  const FileId id_;
  const HttpRequester& request_;
  const ChunkRead* const read_;
  Buffer* const destination_;
  bool wants_rdma_;
  bool may_relocate_;
  Replicas replicas_;
  std::size_t next_ = 0;  // of those, for kHttp
  Error http_failure_;    // of this round, on all so far
  Status outcome_;
};

Fetcher::Fetcher(VolumeDirectory& volumes, HttpNeedles& http, Direct direct, Duration retry_time, Env& env,
                 RangeChecking checking, std::uint64_t manifest_cache_bytes)
    : volumes_(volumes),
      http_(http),
      direct_(std::move(direct)),
      retry_time_(retry_time),
      env_(env),
      ranges_(checking),
      manifests_(manifest_cache_bytes) {}

Status Fetcher::read(const ChunkRead& request, Buffer& destination) {
  const Chunk& chunk = request.chunk;
  if (!request.whole()) SW_TRY(ranges_.can_check(chunk));
  const auto over_http = [&](const HostPort& server) { return read_by_http(server, request, destination.bytes()); };
  const Status read = Fetch(*this, chunk.id, std::cref(over_http), &request, &destination).run();
  const bool gzipped = read && chunk.compressed && chunk.cipher_key.empty();
  if (gzipped || read.failed_with(Errc::kNoChecksum)) env_.stats.count_optimizable(chunk.range.length);
  SW_TRY(read);
  if (request.whole()) ranges_.learn(request.chunk, destination.bytes());
  return {};
}

Status Fetcher::by_http(FileId id, const std::function<Status(const HostPort&)>& request) {
  return Fetch(*this, id, request).run();
}

// This line and the one for success are documented; people's scripts match them.
void Fetcher::note_fallback(FileId id, std::uint64_t bytes, std::string_view reason) {
  env_.stats.count_fallback(reason, bytes);
  log::debug("rdma read {} failed ({}); HTTP fallback", id, reason);
}

Status Fetcher::read_by_http(const HostPort& server, const ChunkRead& request, MutableBytes out) {
  const telemetry::Attempt attempt(env_.stats, server, telemetry::Way::kHttpRead, request.chunk.id,
                                   request.range.length);
  if (request.whole()) return attempt.end_with(http_.read_whole(server, request.chunk, out));
  const auto sums = http_.read_part(server, request.chunk, request.range.offset, out);
  Status status = sums ? check_part(request, out, *sums) : sums.error();
  static_cast<void>(attempt.end_with(status.failed_with(Errc::kNoChecksum) ? Status() : status));
  return status;
}

Status Fetcher::check_part(const ChunkRead& request, Bytes bytes, std::string_view stored_sums) {
  return request.whole() ? Status() : ranges_.check(request.chunk, request.range.offset, bytes, stored_sums);
}

Status Fetcher::learn_sums(const Chunk& chunk) {
  SW_ASSIGN(const auto turn, lock_interruptibly(learning_mutex_));
  if (ranges_.can_check(chunk)) return {};
  note_fallback(chunk.id, chunk.range.length, "larger than the buffer pool");
  return by_http(chunk.id, [&](const HostPort& server) -> Status {
    const telemetry::Attempt attempt(env_.stats, server, telemetry::Way::kHttpRead, chunk.id, chunk.range.length);
    SW_ASSIGN(BlockSums sums, attempt.end_with(http_.compute_sums(server, chunk)));
    ranges_.remember(chunk, std::move(sums));
    return {};
  });
}

Result<ManifestCache::Members> Fetcher::read_manifest(const Chunk& manifest) {
  if (auto cached = manifests_.find(manifest)) return cached;
  note_fallback(manifest.id, 0, rdma_ineligibility(manifest));
  std::vector<Chunk> members;
  const auto from = [&](const HostPort& server) -> Status {
    const telemetry::Attempt attempt(env_.stats, server, telemetry::Way::kHttpRead, manifest.id, 0);
    SW_ASSIGN(members, attempt.end_with(http_.read_manifest(server, manifest)));
    return {};
  };
  SW_TRY(with_retries(manifest.id, [&] { return by_http(manifest.id, from); }));
  members.shrink_to_fit();
  ManifestCache::Members shared = std::make_shared<const std::vector<Chunk>>(std::move(members));
  manifests_.insert(manifest, shared);
  return shared;
}

Result<StoredNeedle> Fetcher::describe(const Chunk& chunk, Retry retry) {
  StoredNeedle stored;
  const auto on = [&](const HostPort& server) -> Status {
    SW_ASSIGN(stored, http_.describe(server, chunk.id, HttpNeedles::kCheckStallLimit));
    return {};
  };
  const auto attempt = [&] { return by_http(chunk.id, on); };
  SW_TRY(retry == Retry::kYes ? with_retries(chunk.id, attempt) : attempt());
  return stored;
}

Status Fetcher::wait_for_servers(FileId id, const std::function<Status()>& attempt) {
  const bool again = just_gave_up(id);
  Status status = retry_unavailable(env_.clock, again ? Duration::zero() : retry_time_, [&]() -> Status {
    volumes_.invalidate(id.volume);
    // Here the filer is waited for with no buffer in hand.
    if (const auto found = volumes_.replicas(id); !found) return not_located(id, found.error());
    return attempt();
  });
  if (!again && status.failed_with(Errc::kUnavailable)) give_up(id);
  return status;
}

bool Fetcher::just_gave_up(FileId id) {
  const MutexLock lock(mutex_);
  std::erase_if(given_up_, [old = env_.clock.now() - kGivingUpHolds](const auto& entry) { return entry.second < old; });
  return given_up_.contains(id);
}

void Fetcher::give_up(FileId id) {
  const MutexLock lock(mutex_);
  if (given_up_.size() < kMaxGivenUp) given_up_[id] = env_.clock.now();
}

Status Fetcher::try_rdma(const Chunk& chunk, BufferPool& pool) {
  SW_ASSIGN(const Replicas replicas, volumes_.replicas(chunk.id));
  const auto read_first = [&](std::uint64_t bytes) -> Status {
    Buffer buffer = pool.take_within(bytes, std::chrono::seconds(1)).value_or(Buffer());
    SW_TRY(read_nearest_by_rdma(replicas, {.chunk = chunk, .range = {0, bytes}}, buffer));
    return {};
  };
  const Status one_byte = read_first(1);
  return !one_byte && one_byte.error().cause == Cause::kOnlyWholeNeedles ? read_first(chunk.range.length) : one_byte;
}

// An error's message is the reason for the fallback.
Status Fetcher::check_rdma_allowed(const ChunkRead& request, const Buffer& destination) const {
  if (const char* obstacle = rdma_ineligibility(request.chunk)) return Error{Errc::kUnsupported, obstacle};
  SW_TRY(direct_);
  if (env_.grace.holds()) return Error{Errc::kUnsupported, "grace period"};
  if (!destination.pooled()) return Error{Errc::kTooLarge, "larger than the buffer pool"};
  return {};
}

// Goes on to the next replica that is as near only if a server has no RDMA. The first one's failure is the reason for
// the fallback.
Result<std::string> Fetcher::read_nearest_by_rdma(const Replicas& replicas, const ChunkRead& request,
                                                  Buffer& destination) {
  Error first;
  for (std::size_t index = 0;;) {
    SW_TRY(check_rdma_allowed(request, destination));
    auto sums = read_by_rdma(replicas, index, request, destination);
    if (sums) return sums;
    if (index == 0) first = sums.error();
    const bool another_may = sums.failed_with(Errc::kUnavailable) && destination.pooled();
    if (!another_may || ++index >= replicas.equals()) return first;
  }
}

Result<std::string> Fetcher::read_by_rdma(const Replicas& replicas, std::size_t index, const ChunkRead& request,
                                          Buffer& destination) {
  const auto upcoming = [&] { return upcoming_on(replicas, index, request); };
  std::string sums;
  SW_TRY((*direct_)->read({.server = replicas[index].address,
                           .wanted = {request.chunk.id, request.range, request.chunk.stamp},
                           .verify = request.whole(),
                           .upcoming = std::cref(upcoming),
                           .grpc_port = replicas[index].grpc_port,
                           .checksums = &http_,
                           .block_sums = &sums},
                          destination));
  log::debug("rdma read OK: {} ({} B) via {}", request.chunk.id, request.range.length, replicas[index].address);
  return sums;
}

// The chunks that will be asked of the replica at `index`, if those before it go on having no RDMA.
std::vector<NeedleRange> Fetcher::upcoming_on(const Replicas& replicas, std::size_t index, const ChunkRead& request) {
  const auto passed_over = [&](const HostPort& server) {
    for (std::size_t before = 0; before < index; ++before) {
      if (replicas[before].address == server) return true;
    }
    return false;
  };
  const auto comes_here = [&](const FileId& id) {
    const auto theirs = volumes_.known_replicas(id);
    // For a volume that is not on this server, asking costs only a refusal.
    if (!theirs) return true;
    for (std::size_t at = 0; at < theirs->equals(); ++at) {
      if (const HostPort& server = (*theirs)[at].address; !passed_over(server))
        return server == replicas[index].address;
    }
    return false;
  };

  std::vector<NeedleRange> ranges;
  if (!request.upcoming) return ranges;
  for (const Chunk& chunk : request.upcoming()) {
    if (rdma_ineligibility(chunk) == nullptr && comes_here(chunk.id))
      ranges.push_back({chunk.id, {0, chunk.range.length}, chunk.stamp});
  }
  return ranges;
}

}  // namespace sw
