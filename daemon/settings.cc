#include "daemon/settings.h"

#include "common/base/parse.h"

namespace sw {
namespace {

using namespace std::chrono_literals;

Result<RdmaMode> parse_rdma_mode(std::string_view text) {
  const std::string word = lowercase(trim(text));
  if (word == "auto") return RdmaMode::kAuto;
  if (word == "off") return RdmaMode::kOff;
  if (word == "require") return RdmaMode::kRequire;
  return fail(Errc::kInvalid, "'{}' is not a mode; use auto, off or require", text);
}

}  // namespace

Status Settings::check() const {
  if (!filer) return fail(Errc::kInvalid, "no filer given; add --filer HOST:18888");
  if (mount_point.empty()) return fail(Errc::kInvalid, "no mount point given; add --mount DIR");
  return {};
}

OptionTable define_options(Settings& settings) {
  OptionTable table("sw-rdma-kd", "Mounts SeaweedFS, and reads it by RDMA wherever it can.");
  table.add({"filer", "HOST:PORT", "", "The filer's gRPC address, such as HOST:18888; or HOST:8888.18888"},
            settings.filer, FilerAddress::parse);
  table.add({"mount", "DIR", "", "The folder to mount on"}, settings.mount_point, any_text);
  table.add({"log-level", "LEVEL", "info", "trace, debug, info, warning or error; debug shows how each read travelled"},
            settings.log_level, log::parse_level);
  table.add({"memory-budget", "SIZE", "256MiB", "The memory that the buffer pools are cut from"},
            settings.memory_budget, [](std::string_view text) { return parse_size(text, 64 * kMiB, 1024 * kGiB); });
  table.add({"retry-time", "DURATION", "60s", "How long a call waits for a cluster that does not answer"},
            settings.retry_time, [](std::string_view text) { return parse_duration(text, 0s, 24h * 365); });
  table.add({"rdma", "MODE", "auto", "auto, off, or require: mount only once an RDMA connection has been made"},
            settings.rdma_mode, parse_rdma_mode);
  add_rdma_reader_options(table, settings.rdma);
  return table;
}

}  // namespace sw
