#include <fcntl.h>

#include "ctl/commands.h"
#include "ctl/daemons.h"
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

Result<Json> explain_path(const std::string& path, const Arguments& given) {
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
    progress.show(as_count(number_at(part, "/files")) + " files");
    return Status();
  };
  return daemon->call("explain", {{"path", inside.lexically_normal().string()}, {"recursive", given.recursive}},
                      kLongPatience, show);
}

std::string show_report(const std::string& path, const Json& report) {
  Table chunks("rrlll");
  chunks.add({"OFFSET", "SIZE", "FILE ID", "SERVERS", "PATH"});
  for (const Json& chunk : part_at(report, "/chunks")) {
    std::string servers;
    for (const Json& server : part_at(chunk, "/servers")) servers += (servers.empty() ? "" : ",") + text_at(server, "");
    chunks.add({part_at(chunk, "/offset").dump(), as_size(number_at(chunk, "/size")), text_at(chunk, "/file_id"),
                servers, part_at(chunk, "/eligible") == true ? "RDMA" : "HTTP: " + text_at(chunk, "/reason")});
  }
  const double eligible = number_at(report, "/eligible_bytes");
  double all = eligible;
  for (const Json& bytes : part_at(report, "/ineligible_bytes")) all += number_at(bytes, "");
  Table totals("rrl");
  totals.add({as_size(eligible), as_share(eligible, all), "eligible for RDMA"});
  for (const auto& item : part_at(report, "/ineligible_bytes").items()) {
    totals.add({as_size(number_at(item.value(), "")), as_share(number_at(item.value(), ""), all),
                "not eligible: " + item.key()});
  }
  return line(fmt::format("{} ({} in the filer): files {}, chunks {}", path, text_at(report, "/path"),
                          as_count(number_at(report, "/files")), as_count(number_at(report, "/chunk_count")))) +
         (chunks.rows() > 1 ? chunks.str() + "\n" : "") + totals.str();
}

}  // namespace

Result<bool> explain(const Arguments& given) {
  Json all = Json::array();
  bool well = true;
  for (const std::string& path : given.operands) {
    const auto report = explain_path(path, given);
    well &= report.ok();
    if (given.json) {
      all.push_back(report ? *report : Json{{"error", report.error().message}});
      all.back()["given"] = path;
    } else if (report) {
      print(show_report(path, *report));
    } else {
      complain(path, report.error().message);
    }
  }
  if (given.json) print(ops::to_line({{"paths", all}}));
  return well;
}

}  // namespace sw::ctl
