#include "ctl/paths.h"

#include <fcntl.h>

#include "common/seaweed/name_encoding.h"
#include "ctl/terminal.h"
#include "ctl/text.h"
#include "daemon/host/mount_table.h"

namespace sw::ctl {
namespace {

namespace fs = std::filesystem;

bool serves(const Daemon& daemon, const host::Mount& mount) {
  if (daemon.kind != "mount" || (daemon.name == "module") != (mount.type == host::kModuleType)) return false;
  const auto status = daemon.call("status");
  return status && (daemon.name == "module" || part_at(*status, "/device") == mount.device);
}

}  // namespace

Result<Json> call_about(const std::string& path, const Arguments& given, std::string_view command, Json arguments) {
  const UniqueFd file(::open(path.c_str(), O_PATH | O_CLOEXEC));
  if (!file) return system_error("cannot open it", errno);
  const auto mount = host::mount_of(file.get());
  if (!mount || (mount->type != host::kFuseType && mount->type != host::kModuleType)) {
    return Error{Errc::kInvalid, "it is not on a SeaweedFS mount of ours; `sw-rdma-ctl status` lists those"};
  }
  std::error_code unknown;
  const fs::path inside =
      mount->root / fs::read_symlink(path_through(file.get()), unknown).lexically_relative(mount->point);

  SW_ASSIGN(const auto daemons, find_daemons(given));
  const auto daemon = std::ranges::find_if(daemons, [&](const Daemon& one) { return serves(one, *mount); });
  if (daemon == daemons.end())
    return Error{Errc::kNotFound, "its daemon does not answer; use sudo, in the daemon's network namespace"};
  ProgressLine progress;
  const auto show = [&](const Json& part) {
    progress.show(as_count(number_at(part, "/files")) + " files" +
                  (part.contains("bytes") ? ", " + as_size(number_at(part, "/bytes")) : ""));
    return Status();
  };
  arguments["path"] = encode_name(inside.lexically_normal().string());
  return daemon->call(command, arguments, kLongTimeout, show);
}

bool ask_about_each(const Arguments& given, std::string_view command, const Json& arguments, const ShowPath& show) {
  Json all = Json::array();
  bool well = true;
  for (const std::string& path : given.operands) {
    const auto report = call_about(path, given, command, arguments);
    well &= report && number_at(*report, "/failures") == 0;
    if (given.json) {
      all.push_back(report ? *report : Json{{"error", report.error().message}});
      all.back()["given"] = path;
    } else if (report) {
      print(show(path, *report));
    } else {
      complain(path, report.error().message);
    }
  }
  if (given.json) print(telemetry::to_line({{"paths", all}}));
  return well;
}

}  // namespace sw::ctl
