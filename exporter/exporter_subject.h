#pragma once

#include <functional>

#include "common/ops/subject.h"
#include "exporter/options.h"

namespace sw::exporter {

// sw-rdma-volume, as its Console sees it. The references must outlive it.
class ExporterSubject final : public ops::Subject {
 public:
  ExporterSubject(const Options& options, Exporter& exporter, VolumeServer& server,
                  std::function<Result<ops::Reloaded>()> reload)
      : options_(options), exporter_(exporter), server_(server), reload_(std::move(reload)) {}

  Description describe() const override;
  ops::Json totals() const override;
  ops::Json state() const override;
  std::vector<ops::SessionView> sessions() const override;
  std::size_t leases() const override { return exporter_.leases(); }
  ops::Grace& grace() override { return exporter_.grace(); }
  Result<ops::Reloaded> reload() override { return reload_(); }
  ops::Findings examine() override;
  void add_commands(ops::Commands& commands) override;

 private:
  void add_client_commands(ops::Commands& commands);
  void add_export_commands(ops::Commands& commands);
  Result<ops::Json> exports() const;
  Result<ops::Json> export_numbered(const ops::Json& arguments) const;

  const Options& options_;
  Exporter& exporter_;
  VolumeServer& server_;
  const std::function<Result<ops::Reloaded>()> reload_;
};

}  // namespace sw::exporter
