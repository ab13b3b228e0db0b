#include "client/chunks/http_needles.h"

#include <algorithm>
#include <array>
#include <functional>

#include "client/chunks/needle_codec.h"
#include "common/base/interrupt.h"
#include "common/base/parse.h"
#include "common/seaweed/checksum.h"

namespace sw {
namespace {

// With this the server sends a needle as stored, which is what its CRC covers. With a Range as well, the range would
// count compressed bytes.
constexpr const char* kAsStored = "Accept-Encoding: gzip\r\n";

constexpr Duration kUploadStallLimit = std::chrono::seconds(30);
constexpr Duration kDiagnosisStallLimit = std::chrono::seconds(2);

// Small enough to be checksummed while it is still in the processor's cache.
constexpr std::size_t kStep = 256 * kKiB;

// How much longer than its chunk a needle may be, if the server does not say its length beforehand.
constexpr std::uint64_t kUnannouncedSurplus = 32 * kMiB;

// A needle's length has 32 bits.
constexpr std::uint64_t kMaxPayloadLength = 4 * kGiB;

Error too_short(std::uint64_t got, std::uint64_t wanted) {
  return fail(Errc::kCorrupt, "short body: {} bytes of {}", got, wanted);
}

Error too_long(std::uint64_t limit) {
  return fail(Errc::kCorrupt, "the needle is over {}", format_size(limit));
}

bool is_gzip(const HttpResponse& response) {
  return lowercase(response.header("Content-Encoding")) == "gzip";
}

Result<std::uint32_t> recorded_crc(const HttpResponse& response) {
  std::string_view etag = response.header("ETag");
  if (etag.starts_with('"') && etag.size() > 2) etag = etag.substr(1, etag.size() - 2);
  const auto recorded = etag.size() == 8 ? parse_digits(etag, 16) : std::nullopt;
  if (!recorded) return fail(Errc::kCorrupt, "no CRC in the response's ETag");
  return static_cast<std::uint32_t>(*recorded);
}

Status check_crc(std::uint32_t computed, std::uint32_t recorded) {
  if (!checksum_matches(computed, recorded)) {
    return fail(Errc::kCorrupt, "bad CRC: computed {:08x}, recorded {:08x}", computed, recorded);
  }
  return {};
}

Status check_crc(const HttpResponse& response, std::uint32_t computed) {
  SW_ASSIGN(const std::uint32_t recorded, recorded_crc(response));
  return check_crc(computed, recorded);
}

// Shows `use` what is left of a needle, of which `received` bytes have come, and continues their CRC over it.
Result<std::uint32_t> receive_rest(HttpResponse& response, std::uint64_t received, std::uint32_t crc,
                                   std::uint64_t limit, const std::function<void(Bytes)>& use) {
  const Buffer spare = Buffer::on_heap(kStep);
  for (std::size_t count = kStep; count == kStep; received += count) {
    if (received > limit) return too_long(limit);
    SW_ASSIGN(count, response.read(spare.bytes()));
    crc = crc32c(spare.bytes().first(count), crc);
    use(spare.bytes().first(count));
  }
  return crc;
}

// Reads a needle that is stored plain into `out`. A truncated file uses only the start of it, but the CRC covers all.
Status receive_plain(HttpResponse& response, MutableBytes out, std::uint64_t limit) {
  if (response.content_length() > limit) return too_long(limit);
  std::uint32_t crc = 0;
  for (std::size_t filled = 0; filled < out.size();) {
    const MutableBytes piece = out.subspan(filled, std::min(kStep, out.size() - filled));
    SW_ASSIGN(const std::size_t count, response.read(piece));
    if (count < piece.size()) return too_short(filled + count, out.size());
    crc = crc32c(piece, crc);
    filled += count;
  }
  if (response.content_length() != out.size()) {
    SW_ASSIGN(crc, receive_rest(response, out.size(), crc, limit, [](Bytes /*surplus*/) {}));
  }
  return check_crc(response, crc);
}

// A needle that has been checked and decrypted, but not yet inflated.
struct Unsealed {
  std::unique_lock<std::timed_mutex> turn;  // if `storage` is on the heap
  Buffer storage;
  MutableBytes bytes;
  bool gzip = false;
};

// Of the heap, only the pages that are written cost memory.
Result<Buffer> take_scratch(BufferPool& scratch, std::uint64_t size) {
  if (size > scratch.capacity()) return Buffer::on_heap(size);
  while (!current_interrupt().stop_requested()) {
    if (auto buffer = scratch.take_within(size, std::chrono::milliseconds(100))) return *std::move(buffer);
  }
  return interrupted_error();
}

Result<Unsealed> receive_encoded(HttpResponse& response, const Chunk& chunk, std::uint64_t limit, BufferPool& scratch,
                                 std::timed_mutex& heap_turn) {
  if (response.content_length() > limit) return too_long(limit);
  Unsealed needle{.gzip = is_gzip(response)};
  const std::uint64_t room = response.content_length().value_or(limit + 1);
  if (room > scratch.capacity()) {
    SW_ASSIGN(needle.turn, lock_interruptibly(heap_turn));
  }
  SW_ASSIGN(needle.storage, take_scratch(scratch, room));
  SW_ASSIGN(const std::size_t count, response.read(needle.storage.bytes()));
  if (count > limit) return too_long(limit);
  needle.bytes = needle.storage.bytes().first(count);
  SW_TRY(check_crc(response, crc32c(needle.bytes)));
  if (!chunk.cipher_key.empty()) {
    SW_ASSIGN(needle.bytes, decrypt(needle.bytes, chunk.cipher_key));
    needle.gzip = chunk.compressed && looks_like_gzip(needle.bytes);
  }
  return needle;
}

std::uint64_t limit_for(const HttpResponse& response, const Chunk& chunk, std::uint64_t longest) {
  return response.content_length() ? longest : std::min(longest, chunk.range.length + kUnannouncedSurplus);
}

std::string block_sums_header(std::span<const Bytes> pieces) {
  const std::uint64_t length = total_size(pieces);
  if (!BlockSums::are_needed(length)) return "";
  BlockSums sums(length);
  for (const Bytes piece : pieces) sums.append(piece);
  return fmt::format("Seaweed-{}: {}\r\n", kBlockSumsPair, sums.str());
}

}  // namespace

HttpRequest HttpNeedles::request_for(const HostPort& server, const Chunk& chunk, std::string_view headers) const {
  return {.server = server,
          .target = route_.target(chunk.id.str(), chunk.even_if_freed ? "readDeleted=true" : ""),
          .headers = std::string(headers) + route_.read_authorization(chunk.id)};
}

Result<std::unique_ptr<HttpResponse>> HttpNeedles::get(const HttpRequest& request) {
  SW_ASSIGN(auto response, http_.send(request));
  if (response->status() != 200 && response->status() != 206) return route_.read_refusal(*response);
  return response;
}

// A newer server that finds a needle damaged hangs up on a request for a range of it, which the filer's proxy turns
// into a 500. That must not pass for an outage, and be waited out. Only a request for all of it gets the reason.
Error HttpNeedles::explain_range_failure(const HostPort& server, const Chunk& chunk, Error failure) {
  if (failure.code != Errc::kUnavailable) return failure;
  HttpRequest request = request_for(server, chunk, kAsStored);
  request.stall_limit = kDiagnosisStallLimit;
  const auto response = get(request);
  const auto crc =
      response ? receive_rest(**response, 0, 0, kMaxPayloadLength, [](Bytes /*piece*/) {}) : response.error();
  return crc.failed_with(Errc::kCorrupt) ? crc.error() : failure;
}

Status HttpNeedles::read_whole(const HostPort& server, const Chunk& chunk, MutableBytes out) {
  SW_ASSIGN(const auto response, get(request_for(server, chunk, kAsStored)));
  const std::uint64_t limit = limit_for(*response, chunk, kMaxNeedleSize);
  if (chunk.cipher_key.empty() && !is_gzip(*response)) return receive_plain(*response, out, limit);
  return decode(*response, chunk, limit, out);
}

Result<BlockSums> HttpNeedles::compute_sums(const HostPort& server, const Chunk& chunk) {
  SW_ASSIGN(const auto response, get(request_for(server, chunk, kAsStored)));
  BlockSums sums(chunk.range.length);
  if (is_gzip(*response)) {
    if (chunk.range.length > kMaxNeedleSize) return too_long(kMaxNeedleSize);
    const Buffer plain = Buffer::on_heap(chunk.range.length);
    SW_TRY(decode(*response, chunk, limit_for(*response, chunk, kMaxNeedleSize), plain.bytes()));
    sums.append(plain.bytes());
    return sums;
  }
  const std::uint64_t limit = limit_for(*response, chunk, kMaxPayloadLength);
  SW_ASSIGN(const std::uint32_t crc, receive_rest(*response, 0, 0, limit, [&](Bytes piece) { sums.append(piece); }));
  if (sums.appended() < chunk.range.length) return too_short(sums.appended(), chunk.range.length);
  SW_TRY(check_crc(*response, crc));
  return sums;
}

Status HttpNeedles::decode(HttpResponse& response, const Chunk& chunk, std::uint64_t limit, MutableBytes out) {
  SW_ASSIGN(const Unsealed needle, receive_encoded(response, chunk, limit, scratch_, receiving_mutex_));
  std::size_t count = std::min(needle.bytes.size(), out.size());
  if (needle.gzip) {
    SW_ASSIGN(count, gunzip(needle.bytes, out));
  } else {
    std::copy_n(needle.bytes.data(), count, out.data());
  }
  if (count < out.size()) return too_short(count, out.size());
  return {};
}

Result<StoredNeedle> HttpNeedles::describe(const HostPort& server, FileId id, Duration timeout) {
  SW_ASSIGN(const auto response, http_.send({.method = "HEAD",
                                             .server = server,
                                             .target = route_.target(id.str()),
                                             .headers = kAsStored + route_.read_authorization(id),
                                             .stall_limit = timeout}));
  if (response->status() != 200) return route_.read_refusal(*response);
  const auto length = parse_digits(response->header("Content-Length"));
  if (!length) return fail(Errc::kCorrupt, "no length in the response");
  SW_ASSIGN(const std::uint32_t crc, recorded_crc(*response));
  return StoredNeedle{*length, crc, is_gzip(*response), std::string(response->header(kBlockSumsPair))};
}

Status HttpNeedles::read_range(const HostPort& server, FileId id, std::uint64_t offset, MutableBytes out) {
  SW_TRY(read_part(server, {.id = id}, offset, out));
  return {};
}

Result<std::string> HttpNeedles::read_part(const HostPort& server, const Chunk& chunk, std::uint64_t offset,
                                           MutableBytes out) {
  const std::string range = fmt::format("{}-{}", offset, offset + out.size() - 1);
  auto sent = http_.send(request_for(server, chunk, "Range: bytes=" + range + "\r\n"));
  if (!sent) return explain_range_failure(server, chunk, sent.error());
  const auto response = *std::move(sent);
  if (response->status() == 500) return explain_range_failure(server, chunk, route_.read_refusal(*response));
  if (response->status() != 200 && response->status() != 206) return route_.read_refusal(*response);
  const std::string_view granted = response->header("Content-Range");
  if (response->status() != 206 || is_gzip(*response) || !granted.starts_with("bytes " + range + "/") ||
      response->content_length().value_or(out.size()) != out.size()) {
    return fail(Errc::kCorrupt, "short body or wrong range: asked for bytes {}, got HTTP {} '{}'", range,
                response->status(), granted);
  }
  std::string sums(response->header(kBlockSumsPair));
  SW_ASSIGN(const std::size_t count, response->read(out));
  if (count < out.size()) return too_short(count, out.size());
  if (response->content_length()) return sums;
  std::array<std::byte, 1> beyond{};
  SW_ASSIGN(const std::size_t surplus, response->read(beyond));
  if (surplus > 0) return fail(Errc::kCorrupt, "long body: asked for bytes {}, got more", range);
  return sums;
}

Result<Chunk> HttpNeedles::write(const HostPort& server, const Assignment& assignment, std::span<const Bytes> plain,
                                 WriteStyle style, const OtherHolders& others) {
  Chunk chunk{.id = assignment.id, .range = {0, total_size(plain)}};
  if (!style.encrypt) {
    SW_TRY(put(server, assignment, {plain, block_sums_header(plain)}, style, others));
    return chunk;
  }
  SW_ASSIGN(const Buffer sealed, take_scratch(scratch_, chunk.range.length + kCipherOverhead));
  SW_ASSIGN(chunk.cipher_key, encrypt(plain, sealed.bytes()));
  SW_TRY(put(server, assignment, {std::array<Bytes, 1>{sealed.bytes()}}, style, others));
  return chunk;
}

Status HttpNeedles::put(const HostPort& server, const Assignment& assignment, const Upload& stored, WriteStyle style,
                        const OtherHolders& others) {
  SW_TRY(upload(server, assignment, stored, style.sync ? "fsync=true" : "", others, style.fail_fast));
  std::uint32_t crc = 0;
  for (const Bytes piece : stored.bytes) crc = crc32c(piece, crc);

  // A server that no longer has the volume answers 201 and stores nothing, be it to us or to the server that
  // replicates. And for ten minutes after a move, that one still sends its copies to the old place.
  bool compared = false;
  for (const HostPort& replica : others.present) {
    auto copy = describe(replica, assignment.id, kCheckStallLimit);
    if (copy.failed_with(Errc::kNotFound)) {
      SW_TRY(upload(replica, assignment, stored, style.sync ? "type=replicate&fsync=true" : "type=replicate", {}));
      SW_ASSIGN(copy, describe(replica, assignment.id, kCheckStallLimit));
    }
    if (copy.failed_with(Errc::kUnavailable)) continue;
    SW_TRY(copy);
    if (copy->gzip) continue;  // as replication may make it
    SW_TRY(check_crc(crc, copy->crc));
    compared = true;
  }
  if (compared) return {};  // a replica got its bytes from the server, so that is spared a question
  // The HEAD can't be pipelined behind the PUT: a 4.18 volume server sometimes leaves such a request unanswered.
  SW_ASSIGN(const StoredNeedle first, describe(server, assignment.id, kCheckStallLimit));
  return check_crc(crc, first.crc);
}

Status HttpNeedles::upload(const HostPort& server, const Assignment& assignment, const Upload& stored,
                           std::string_view query, const OtherHolders& others, bool fail_fast) {
  // With any other content type, the server may compress the needle.
  std::string headers =
      "Content-Type: application/octet-stream\r\n" + route_.write_authorization(assignment) + stored.headers;
  SW_ASSIGN(const auto response, http_.send({.method = "PUT",
                                             .server = server,
                                             .target = route_.target(assignment.name, query),
                                             .headers = std::move(headers),
                                             .body = stored.bytes,
                                             .stall_limit = kUploadStallLimit,
                                             .relays_to = others.present,
                                             .may_relay_to = others.former,
                                             .fail_fast = fail_fast}));
  if (response->status() != 201 && response->status() != 204) return route_.write_refusal(*response);
  SW_TRY(response->text(4 * kKiB));  // so that the connection can be used again
  return {};
}

Result<std::vector<Chunk>> HttpNeedles::read_manifest(const HostPort& server, const Chunk& manifest) {
  SW_ASSIGN(const auto response, get(request_for(server, manifest, kAsStored)));
  SW_ASSIGN(const Unsealed needle, receive_encoded(*response, manifest, kMaxManifestSize, scratch_, receiving_mutex_));
  if (!needle.gzip) return parse_manifest(needle.bytes);

  SW_ASSIGN(const auto turn, lock_interruptibly(inflating_mutex_));
  const Buffer plain = Buffer::on_heap(kMaxManifestSize + 1);
  SW_ASSIGN(const std::size_t count, gunzip(needle.bytes, plain.bytes()));
  if (count > kMaxManifestSize) return fail(Errc::kCorrupt, "the manifest is over {}", format_size(kMaxManifestSize));
  return parse_manifest(plain.bytes().first(count));
}

}  // namespace sw
