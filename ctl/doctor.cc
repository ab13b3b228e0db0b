#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include <filesystem>

#include "common/base/parse.h"
#include "common/base/small_file.h"
#include "ctl/commands.h"
#include "ctl/daemons.h"
#include "ctl/text.h"
#include "daemon/host/child.h"

namespace sw::ctl {
namespace {

// Root's mounts run as units, with a limit of their own and without the capability that lifts it. Returns whether this
// process, and so its children, now have the same.
bool take_on_limits_of_units() {
  if (::geteuid() != 0 || ::access("/run/systemd/system", F_OK) != 0) return false;
  auto question =
      host::Child::start({"systemctl", "show", "--property=LoadState,LimitMEMLOCK", "seaweed-vfs-fuse@-.service"});
  if (!question || question->wait() != 0) return false;
  const std::vector<std::string> answers = split_list(question->complaint(), ' ');
  if (std::ranges::count(answers, "LoadState=loaded") == 0) return false;
  rlim_t bytes = RLIM_INFINITY;
  for (const std::string& answer : answers) {
    if (answer.starts_with("LimitMEMLOCK="))
      bytes = parse_digits(answer.substr(answer.find('=') + 1)).value_or(RLIM_INFINITY);
  }
  const rlimit limit{bytes, bytes};
  return ::setrlimit(RLIMIT_MEMLOCK, &limit) == 0 && ::prctl(PR_CAPBSET_DROP, CAP_IPC_LOCK) == 0;
}

// The daemon's own program makes the checks, since it has the libraries and reads the options.
Result<Json> examine_without_daemon(const Arguments& given) {
  std::error_code unknown;
  const std::filesystem::path beside =
      std::filesystem::read_symlink("/proc/self/exe", unknown).parent_path() / "sw-rdma-kd";
  host::Command command = {exists(beside, unknown) ? beside.string() : "sw-rdma-kd", "doctor"};
  std::ranges::copy(given.daemon_options, std::back_inserter(command));
  host::Child::Extras extras;
  if (take_on_limits_of_units()) {
    extras.variables.emplace_back("INVOCATION_ID=doctor");
  } else {
    for (char** variable = environ; *variable != nullptr; ++variable) extras.variables.emplace_back(*variable);
  }

  const UniqueFd output(::memfd_create("findings", MFD_CLOEXEC));
  auto child = host::Child::start_logging(command, output.get(), extras);
  if (!child)
    return fail(Errc::kNotFound, "{}; install seaweedfs-vfs-rdma, or on a volume server start the exporter first",
                child.error().message);
  const int exit_status = child->wait();
  SW_ASSIGN(const std::string printed, read_small_file(path_through(output.get())));
  // Libraries may have complained before it.
  const std::vector<std::string> lines = split_list(printed, '\n');
  const std::string last = lines.empty() ? fmt::format("sw-rdma-kd ended with status {}", exit_status) : lines.back();
  Json findings = Json::parse(last, nullptr, false);
  if (exit_status != 0 || !findings.is_array()) return Error{Errc::kIo, last};
  return findings;
}

std::size_t count_of(const Json& findings, const char* verdict) {
  return std::ranges::count_if(findings, [&](const Json& finding) { return text_at(finding, "/verdict") == verdict; });
}

std::string show_findings(const Daemon& daemon, const Json& answer) {
  const Json& findings = answer["findings"];
  Table table("lll");
  for (const Json& finding : findings) {
    const std::string verdict = text_at(finding, "/verdict");
    table.add({verdict == "failure" ? "FAILED" : verdict, text_at(finding, "/check"), text_at(finding, "/found")});
    if (const std::string cure = text_at(finding, "/cure"); !cure.empty()) table.add({"", "", "cure: " + cure});
  }
  return line(daemon.socket.empty() ? "What a mount would find here:" : daemon.title() + ":") + table.str() +
         line(
             fmt::format("Failures: {}. Warnings: {}.", count_of(findings, "failure"), count_of(findings, "warning"))) +
         "\n";
}

}  // namespace

Result<bool> doctor(const Arguments& given) {
  if (!given.daemon_options.empty() && !given.daemon.empty()) {
    return fail(Errc::kInvalid, "a running daemon has its own options; drop --daemon or {}",
                given.daemon_options.front());
  }
  std::vector<Daemon> daemons = {{.kind = "none"}};
  if (given.daemon_options.empty()) {
    auto found = find_daemons(given);
    if (!found && (!found.failed_with(Errc::kNotFound) || !given.daemon.empty())) return found.error();
    if (found) daemons = *std::move(found);
  }
  bool healthy = true;
  const auto ask = [&](const Daemon& daemon) -> Result<Json> {
    SW_ASSIGN(const Json findings, daemon.socket.empty() ? examine_without_daemon(given)
                                                         : daemon.call("doctor", Json::object(), kLongTimeout));
    healthy &= count_of(findings, "failure") == 0;
    return Json{{"findings", findings}};
  };
  return ask_each(daemons, given, ask, show_findings) && healthy;
}

}  // namespace sw::ctl
