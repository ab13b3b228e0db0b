#include "client/chunks/rdma/vendor_link.h"

#include <algorithm>
#include <cstring>

#include "common/base/log.h"
#include "common/seaweed/checksum.h"
#include "common/telemetry/session.h"

namespace sw {
namespace {

using Scope = FallbackReason::Scope;

// The comparison's memory, whatever the needle's size.
constexpr std::size_t kComparedAtOnce = kMiB;

Result<bool> equals_http(const DirectRead& request, Bytes bytes) {
  const Buffer copy = Buffer::on_heap(std::min(bytes.size(), kComparedAtOnce));
  for (std::size_t at = 0; at < bytes.size(); at += copy.size()) {
    const MutableBytes piece = copy.bytes().first(std::min(copy.size(), bytes.size() - at));
    SW_TRY(request.checksums->read_range(request.server, request.wanted.id, at, piece));
    if (std::memcmp(piece.data(), bytes.data() + at, piece.size()) != 0) return false;
  }
  return true;
}

}  // namespace

VendorLink::VendorLink(const Identity& identity, std::shared_ptr<rdma::Connection> connection,
                       std::unique_ptr<VendorClient> client, std::atomic<bool>& refuted, Duration timeout,
                       telemetry::ClientStats& stats)
    : server_(identity.server),
      control_(identity.control),
      endpoint_(identity.endpoint),
      connection_(std::move(connection)),
      client_(std::move(client)),
      refuted_(refuted),
      timeout_(timeout),
      stats_(stats) {}

FallbackReason VendorLink::refutation(Scope scope, const HostPort& control) {
  return {scope,
          {Errc::kCorrupt, "wrong bytes"},
          fmt::format("a READ that {} granted differed from the same needle by HTTP, and was thrown away; run "
                      "sw-rdma-volume beside the volume server",
                      control)};
}

FallbackReason VendorLink::failure(const HostPort& control, const Error& cause) {
  return {Scope::kControl,
          {cause.code, "volume server error"},
          fmt::format("{}: {}; see the volume server's log", control, cause.message)};
}

std::string VendorLink::description() const {
  return fmt::format("{} ({}, whole needles only, keys from the volume server at {})", endpoint_,
                     connection_->description(), control_);
}

std::optional<FallbackReason> VendorLink::fault() {
  if (const auto cause = connection_->fault()) return FallbackReason::of_connection(Scope::kConnection, *cause);
  return std::nullopt;
}

std::optional<FallbackReason> VendorLink::read(const DirectRead& request, Buffer& destination) {
  if (refuted_) return refutation(Scope::kConnection, control_);
  if (!request.verify || request.checksums == nullptr)
    return FallbackReason::of_read(Errc::kUnsupported, "part of a needle", Cause::kOnlyWholeNeedles);

  telemetry::Session::advance(telemetry::SessionState::kPublishing);
  const auto stored = request.checksums->describe(server_, request.wanted.id, timeout_);
  if (!stored) return unchecked(stored.error());
  if (stored->gzip) return FallbackReason::of_read(Errc::kUnsupported, "gzip", Cause::kNeedleNotEligible);
  if (stored->length < request.wanted.range.length) return FallbackReason::of_read(Errc::kOutOfRange, "out of range");
  if (stored->length > request.wanted.range.length)
    return FallbackReason::of_read(Errc::kUnsupported, "clipped needle", Cause::kNeedleNotEligible);

  if (auto fallback = transfer(request, destination)) return fallback;
  telemetry::Session::advance(telemetry::SessionState::kCompleting);
  return check(request, destination.bytes(), stored->crc);
}

std::optional<FallbackReason> VendorLink::transfer(const DirectRead& request, Buffer& destination) {
  const std::uint64_t length = request.wanted.range.length;
  log::debug("rdma prepare: 1 needles via {}", server_);
  const auto answer = [&] {
    const telemetry::Waiting waiting(stats_, telemetry::Wait::kPrepare);
    return client_->prepare(request.wanted.id, length, timeout_);
  }();
  if (!answer) return failure(control_, answer.error());
  const auto* grant = std::get_if<VendorGrant>(&*answer);
  if (grant == nullptr) return FallbackReason::of_read(Errc::kUnsupported, "refused");
  if (grant->endpoint != endpoint_) {
    return FallbackReason{Scope::kBystander,
                          {Errc::kUnavailable, "volume server moved"},
                          fmt::format("it now listens on {}; reconnecting", grant->endpoint)};
  }
  if (grant->remote.length < length) {
    return oddity({Errc::kInvalid, "bad capability"},
                  fmt::format("it granted {} bytes of {}", grant->remote.length, length));
  }
  const telemetry::Waiting waiting(stats_, telemetry::Wait::kRdmaRead);
  return FallbackReason::of_transfer(*connection_,
                                     connection_->read(grant->remote.part(0, length), destination, timeout_));
}

std::optional<FallbackReason> VendorLink::check(const DirectRead& request, Bytes bytes, std::uint32_t crc) {
  const bool on_trial = !trusted_;
  if (on_trial) {
    const auto equal = equals_http(request, bytes);
    if (!equal) return unchecked(equal.error());
    if (!*equal) refuted_ = true;
  }
  if (refuted_) return refutation(Scope::kConnection, control_);
  if (!checksum_matches(crc32c(bytes), crc)) {
    // The disk may be to blame as well as the key. The next comparison will tell.
    trusted_ = false;
    return FallbackReason::of_read(Errc::kCorrupt, "bad CRC");
  }
  if (on_trial) trusted_ = true;
  return std::nullopt;
}

FallbackReason VendorLink::unchecked(const Error& cause) const {
  if (cause.code == Errc::kUnavailable) return failure(server_, cause);
  if (cause.code == Errc::kNotFound) return FallbackReason::of_read(cause.code, "needle not found");
  if (cause.code == Errc::kInterrupted) return {Scope::kRead, cause};
  return oddity({cause.code, "can't be checked"}, cause.message);
}

// From a server that has proved itself, this is about one needle. Before that it may be about all, and is worth a line.
FallbackReason VendorLink::oddity(Error reason, std::string_view detail) const {
  return {trusted_ ? Scope::kRead : Scope::kControl, std::move(reason),
          fmt::format("{:.200}; trying again with later reads", detail)};
}

}  // namespace sw
