#pragma once

#include <atomic>
#include <memory>

#include "client/chunks/rdma/link.h"
#include "client/chunks/rdma/vendor_client.h"
#include "common/telemetry/client_stats.h"

namespace sw {

// A connection to a volume server that grants keys itself. Nothing says how long such a key lasts, or what it opens
// afterwards. So a key is used once and at once, and only for a whole needle, whose CRC is fetched by HTTP and checked.
// Until a READ has equalled the HTTP bytes, and again after any bad CRC, each is compared with them.
class VendorLink final : public Link {
 public:
  struct Identity {
    HostPort server;    // the volume server's HTTP address
    HostPort control;   // its gRPC address
    HostPort endpoint;  // its RDMA address
  };

  // `refuted` is set when the server's bytes prove wrong, and nothing is read while it is; it must outlive the link.
  // `timeout` bounds each call and each READ.
  VendorLink(const Identity& identity, std::shared_ptr<rdma::Connection> connection,
             std::unique_ptr<VendorClient> client, std::atomic<bool>& refuted, Duration timeout,
             telemetry::ClientStats& stats);

  std::optional<FallbackReason> read(const DirectRead& request, Buffer& destination) override;
  std::optional<FallbackReason> fault() override;
  bool starts_on_trial() const override { return true; }
  std::string description() const override;

  // The fallback reason for a server whose bytes have proved wrong.
  static FallbackReason refutation(FallbackReason::Scope scope, const HostPort& control);

  // For a call to the server that failed.
  static FallbackReason failure(const HostPort& control, const Error& cause);

 private:
  std::optional<FallbackReason> transfer(const DirectRead& request, Buffer& destination);
  std::optional<FallbackReason> check(const DirectRead& request, Bytes bytes, std::uint32_t crc);
  FallbackReason unchecked(const Error& cause) const;
  FallbackReason oddity(Error reason, std::string_view detail) const;

  const HostPort server_;
  const HostPort control_;
  const HostPort endpoint_;
  const std::shared_ptr<rdma::Connection> connection_;
  const std::unique_ptr<VendorClient> client_;
  std::atomic<bool>& refuted_;
  const Duration timeout_;
  telemetry::ClientStats& stats_;

  std::atomic<bool> trusted_ = false;
};

}  // namespace sw
