#include "client/chunks/rdma/vendor_finder.h"

#include <algorithm>

#include "client/chunks/rdma/vendor_link.h"
#include "common/base/log.h"
#include "common/base/retry.h"

namespace sw {
namespace {

using Scope = FallbackReason::Scope;

// Of the needle that is asked for only to learn the RDMA address.
constexpr std::uint64_t kSampleLength = 4 * kKiB;

}  // namespace

VendorFinder::VendorFinder(HostPort server, Bind bind, rdma::Connector& connector, Env& env, Duration connect_timeout,
                           Duration read_timeout)
    : server_(std::move(server)),
      bind_(std::move(bind)),
      connector_(connector),
      env_(env),
      connect_timeout_(connect_timeout),
      read_timeout_(read_timeout) {}

std::optional<LinkOrFallback> VendorFinder::set_up(const HostPort& control, const std::optional<NeedleRange>& needle) {
  if (refuted_) return VendorLink::refutation(Scope::kControl, control);
  if (control != known_.control) known_ = {.control = control};

  const bool nothing_new = known_.fallback && !needle;
  if (known_.settled || nothing_new || env_.clock.now() < known_.next_question) return known_.fallback;
  auto outcome = attempt(needle);
  const FallbackReason* fallback = outcome ? std::get_if<FallbackReason>(&*outcome) : nullptr;
  known_.fallback = fallback != nullptr ? std::optional(*fallback) : std::nullopt;
  return outcome;
}

// Binds anew each time, since the server may have been upgraded.
std::optional<LinkOrFallback> VendorFinder::attempt(const std::optional<NeedleRange>& needle) {
  auto client = bind_(known_.control, connect_timeout_);
  const std::string finding = !client ? client.error().message : *client ? "it offers RDMA" : "it offers no RDMA";
  log::debug("rdma reflection via {}: {}", known_.control, finding);
  if (!client) return note_failure_to_bind(client.error());
  if (*client == nullptr) {
    known_.settled = true;
    return std::nullopt;
  }
  known_.offered = true;
  if (!needle) return std::shared_ptr<Link>();
  return connect(*std::move(client), *needle);
}

std::optional<FallbackReason> VendorFinder::note_failure_to_bind(const Error& failure) {
  if (failure.code == Errc::kUnsupported) {
    known_.settled = true;
    return FallbackReason{Scope::kControl,
                          {failure.code, "unrecognised server"},
                          fmt::format("no exporter answers, and the volume server at {} is not understood: {}; run "
                                      "sw-rdma-volume beside it",
                                      known_.control, failure.message)};
  }
  if (known_.offered) return VendorLink::failure(known_.control, failure);
  known_.next_question = env_.clock.now() + doubled_pause(kFirstPause, known_.unanswered++, kMaxPause);
  return std::nullopt;
}

LinkOrFallback VendorFinder::connect(std::unique_ptr<VendorClient> client, const NeedleRange& needle) {
  const auto answer = client->prepare(needle.id, std::min(needle.range.end(), kSampleLength), read_timeout_);
  if (!answer) return VendorLink::failure(known_.control, answer.error());
  if (const auto* refusal = std::get_if<VendorRefusal>(&*answer)) {
    return FallbackReason{
        Scope::kControl,
        {Errc::kUnsupported, "refused"},
        fmt::format("{} offers RDMA, but not for needle {} (\"{:.200}\"); trying again with later reads",
                    known_.control, needle.id, refusal->reason)};
  }

  const HostPort& endpoint = std::get<VendorGrant>(*answer).endpoint;
  std::shared_ptr<rdma::Connection> connection = connection_.lock();
  if (!connection || endpoint != endpoint_ || connection->fault()) {
    auto queue_pair = connector_.connect({endpoint}, rdma::ClientId{}, connect_timeout_);
    if (!queue_pair) return FallbackReason::of_connecting(endpoint, queue_pair.error());
    connection_ = connection = std::make_shared<rdma::Connection>(*std::move(queue_pair));
    endpoint_ = endpoint;
  }
  return std::make_shared<VendorLink>(VendorLink::Identity{server_, known_.control, endpoint}, std::move(connection),
                                      std::move(client), refuted_, read_timeout_, env_.stats);
}

}  // namespace sw
