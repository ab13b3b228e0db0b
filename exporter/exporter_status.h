#pragma once

#include <functional>

#include "common/telemetry/views/status_provider.h"
#include "exporter/options.h"

namespace sw::exporter {

// sw-rdma-volume, as its Console sees it. The references must outlive it.
class ExporterStatus final : public telemetry::StatusProvider {
 public:
  ExporterStatus(const Options& options, const Keyring& keyring, Exporter& exporter, VolumeServer& server,
                 std::function<Result<telemetry::Reloaded>()> reload)
      : options_(options), keyring_(keyring), exporter_(exporter), server_(server), reload_(std::move(reload)) {}

  Description describe() const override;
  telemetry::Json totals() const override;
  telemetry::Json state() const override;
  std::vector<telemetry::SessionView> sessions() const override;
  std::size_t leases() const override { return exporter_.leases(); }
  Grace& grace() override { return exporter_.grace(); }
  Result<telemetry::Reloaded> reload() override { return reload_(); }
  telemetry::Findings examine() override;
  void add_commands(telemetry::Commands& commands) override;

 private:
  void add_client_commands(telemetry::Commands& commands);
  void add_export_commands(telemetry::Commands& commands);
  Result<telemetry::Json> exports() const;
  Result<telemetry::Json> export_numbered(const telemetry::Json& arguments) const;

  const Options& options_;
  const Keyring& keyring_;
  Exporter& exporter_;
  VolumeServer& server_;
  const std::function<Result<telemetry::Reloaded>()> reload_;
};

}  // namespace sw::exporter
