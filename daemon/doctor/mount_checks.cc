// The kernel's side of a mount, and how its reads have travelled so far.
#include <fmt/format.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "common/base/parse.h"
#include "common/rdma/ports.h"
#include "common/telemetry/client_stats.h"
#include "daemon/doctor/checks.h"
#include "daemon/host/module_state.h"
#include "daemon/host/mount_table.h"
#include "daemon/host/record.h"

namespace sw::doctor {
namespace {

constexpr std::uint64_t kMinReadAheadKiB = 1024;
constexpr std::uint64_t kMinQueueDepth = 128;

void examine_ceiling(telemetry::Findings& findings, std::string_view what, const std::string& file,
                     std::uint64_t needed) {
  const auto value = parse_digits(rdma::read_setting(file));
  if (!value) return findings.note("ceiling", fmt::format("{} is unknown: {} can't be read", what, file));
  if (*value >= needed) return findings.ok("ceiling", fmt::format("{} is {}", what, *value));
  findings.warning("ceiling", fmt::format("{} is {}, and full speed needs {}", what, *value, needed),
                   fmt::format("echo {} | sudo tee {}", needed, file));
}

void examine_module_locks(Examination& exam, const host::ModuleState& module) {
  if (module.distributed_locks == exam.settings.vfs.distributed_locks) return;
  if (module.distributed_locks) {
    exam.findings.failure("locks", "distributed-locks is off and the module has distributed_locks=1, so locks fail",
                          "drop distributed-locks=false, or load the module without that parameter");
  } else {
    exam.findings.warning("locks", "the module has distributed_locks=0, so locks hold only on this host",
                          "load it with distributed_locks=1, or use FUSE");
  }
}

// As the mount helper decides, which only root can run.
bool module_is_chosen(const Settings& settings, bool has_fuse) {
  if (settings.frontend != FrontendKind::kAuto) return settings.frontend == FrontendKind::kModule;
  if (settings.frontend_to_serve() == FrontendKind::kFuse) return false;
  const auto daemon = host::read_record(host::module_record_file(settings.state_dir));
  return (daemon && daemon->run_by_administrator()) || (!has_fuse && ::geteuid() == 0);
}

void examine_kernel(Examination& exam) {
  const auto module = host::ModuleState::read();
  const Status fuse = host::check_fuse_device();
  if (module && module_is_chosen(exam.settings, static_cast<bool>(fuse))) {
    exam.findings.ok("frontend", fmt::format("the seaweedvfs module {} is loaded", module->version));
    examine_module_locks(exam, *module);
  } else if (exam.settings.frontend == FrontendKind::kModule) {
    exam.findings.failure("frontend", "the seaweedvfs module is not loaded",
                          "modprobe seaweedvfs, or drop --frontend=kmod");
  } else if (fuse) {
    exam.findings.ok("frontend", "/dev/fuse opens");
  } else {
    exam.findings.failure("frontend", fuse.error().message,
                          "modprobe fuse && chmod 666 /dev/fuse; a container needs --device /dev/fuse");
  }
}

}  // namespace

void examine_frontend(Examination& exam) {
  if (exam.running == nullptr) return examine_kernel(exam);
  const dev_t device = exam.running->fuse_device;
  exam.findings.ok("frontend", device == 0 ? "serving the seaweedvfs module" : "mounted by FUSE");
  if (device == 0) {
    if (const auto module = host::ModuleState::read()) examine_module_locks(exam, *module);
    return;
  }
  examine_ceiling(exam.findings, "the kernel's read-ahead in KiB",
                  host::backing_device_directory(device) / "read_ahead_kb", kMinReadAheadKiB);
  examine_ceiling(exam.findings, "FUSE's queue depth",
                  fmt::format("/sys/fs/fuse/connections/{}/max_background", minor(device)), kMinQueueDepth);
}

void examine_traffic(Examination& exam) {
  std::uint64_t by_rdma = 0;
  std::uint64_t all = 0;
  for (const auto& [address, server] : exam.env.stats.server_totals()) {
    by_rdma += server.rdma_read.bytes_transferred;
    all += server.rdma_read.bytes_transferred + server.http_read.bytes_transferred;
  }
  if (all == 0) return exam.findings.note("traffic", "nothing has been read yet");
  exam.findings.note("traffic",
                     fmt::format("{}% of the {} read so far came by RDMA", by_rdma * 100 / all, format_size(all)));
  if (const std::uint64_t slow = exam.env.stats.optimizable_bytes(); slow > 0) {
    exam.findings.note("chunks", fmt::format("{} came from chunks that are gzipped or lack block sums, which "
                                             "`sw-rdma-ctl optimize DIR` cures",
                                             format_size(slow)));
  }
  std::vector<std::string> parts;
  for (const auto& [reason, totals] : exam.env.stats.fallback_totals())
    parts.push_back(fmt::format("{} for \"{}\"", format_size(totals.bytes), reason));
  if (parts.empty()) return;
  exam.findings.note(
      "traffic",
      fmt::format("by HTTP: {}; last for \"{}\". `sw-rdma-ctl explain -r DIR` tells how much of a tree can't use RDMA",
                  fmt::join(parts, ", "), exam.env.stats.last_fallback_reason()));
}

}  // namespace sw::doctor
