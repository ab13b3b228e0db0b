#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>

#include "client/chunks/rdma/link.h"
#include "client/chunks/rdma/vendor_client.h"
#include "client/env/env.h"
#include "common/rdma/queue_pair.h"

namespace sw {

// Finds out whether one volume server offers RDMA itself, remembers that, and makes links to it. For one thread at a
// time; must outlive its links.
class VendorFinder {
 public:
  // A gRPC port that has never answered is asked again after a pause, which doubles.
  static constexpr Duration kFirstPause = std::chrono::seconds(2);
  static constexpr Duration kMaxPause = std::chrono::minutes(10);

  // As bind_vendor_client.
  using Bind = std::function<Result<std::unique_ptr<VendorClient>>(const HostPort& address, Duration timeout)>;

  // `server` is the HTTP address. `connector` and `env` must outlive the finder.
  VendorFinder(HostPort server, Bind bind, rdma::Connector& connector, Env& env, Duration connect_timeout,
               Duration read_timeout);

  // Such a server tells its RDMA address only with a key, so connecting takes a `needle` that it holds. Returns:
  //   nothing      there is no sign of RDMA at `control`, and so nothing to report
  //   a null link  it offers RDMA, and has not been tried with a needle
  std::optional<LinkOrFallback> set_up(const HostPort& control, const std::optional<NeedleRange>& needle);

 private:
  // What is known of the server at one gRPC address.
  struct Findings {
    HostPort control;
    bool settled = false;  // it is stock, or can't be understood: asking again would change nothing
    bool offered = false;
    std::optional<FallbackReason> fallback;  // of the last attempt
    Instant next_question;
    unsigned unanswered = 0;
  };

  std::optional<LinkOrFallback> attempt(const std::optional<NeedleRange>& needle);
  std::optional<FallbackReason> note_failure_to_bind(const Error& failure);
  LinkOrFallback connect(std::unique_ptr<VendorClient> client, const NeedleRange& needle);

  const HostPort server_;
  const Bind bind_;
  rdma::Connector& connector_;
  Env& env_;
  const Duration connect_timeout_;
  const Duration read_timeout_;

  Findings known_;
  std::atomic<bool> refuted_ = false;

  // The last link's, which outlives a failed call.
  HostPort endpoint_;
  std::weak_ptr<rdma::Connection> connection_;
};

}  // namespace sw
