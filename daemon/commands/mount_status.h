#pragma once

#include <atomic>
#include <functional>

#include "client/client.h"
#include "common/telemetry/views/status_provider.h"
#include "daemon/doctor/doctor.h"
#include "daemon/vfs/vfs.h"

namespace sw {

// sw-rdma-kd, as its Console sees it.
class MountStatus final : public telemetry::StatusProvider {
 public:
  // All must outlive it.
  struct Parts {
    std::string name;
    FrontendKind frontend;
    const Settings& settings;
    Vfs& vfs;
    Client& client;
    bool fell_back;  // the daemon that was to take over could not start
    std::function<Result<telemetry::Reloaded>()> reload;
    std::function<Status()> upgrade;  // returns once the next daemon has passed its trial
  };

  explicit MountStatus(Parts parts) : with_(std::move(parts)) {}

  void mounted_as(dev_t fuse_device) { fuse_device_ = fuse_device; }

  Description describe() const override;
  telemetry::Json totals() const override;
  telemetry::Json state() const override;
  std::size_t leases() const override;
  Grace& grace() override;
  std::string outage() const override { return with_.client.filer().is_down() ? "no filer answers" : ""; }
  Result<telemetry::Reloaded> reload() override { return with_.reload(); }
  telemetry::Findings examine() override;
  std::string target_of(std::uint64_t node, const std::string& name) const override;
  void add_commands(telemetry::Commands& commands) override;

 private:
  telemetry::Json pending_requests() const;
  telemetry::Json active_files() const;
  Result<FilerPath> path_in(const telemetry::Commands::Call& call) const;

  const Parts with_;
  std::atomic<dev_t> fuse_device_ = 0;
};

}  // namespace sw
