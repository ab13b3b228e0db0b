#include "ctl/daemons.h"

#include <fmt/format.h>

#include <filesystem>

#include "common/base/parse.h"
#include "ctl/terminal.h"
#include "ctl/text.h"

namespace sw::ctl {
namespace {

// A mount point is not looked at, since it may hang.
bool is_meant(const Daemon& daemon, const std::string& wanted) {
  std::error_code unknown;
  std::string path = std::filesystem::absolute(wanted, unknown).lexically_normal();
  if (path.size() > 1 && path.ends_with('/')) path.pop_back();
  return lowercase(daemon.name) == lowercase(wanted) || daemon.name == path;
}

std::string titles_of(const std::vector<Daemon>& daemons) {
  std::vector<std::string> titles;
  std::ranges::transform(daemons, std::back_inserter(titles), &Daemon::title);
  return fmt::to_string(fmt::join(titles, ", "));
}

}  // namespace

Result<Json> Daemon::call(std::string_view command, const Json& arguments, Duration timeout,
                          const telemetry::Progress& on_progress) const {
  const Error silence{Errc::kTimedOut, "it does not answer; see whether it is frozen, and its log"};
  if (kind.empty()) return silence;
  try {
    auto answer = telemetry::call_daemon(socket, command, arguments, timeout, on_progress);
    return answer.failed_with(Errc::kTimedOut) ? silence : answer;
  } catch (const Json::exception& problem) {
    return unintelligible(problem);
  }
}

std::string Daemon::title() const {
  if (socket.empty()) return "doctor";
  const std::string whose = uid == 0 || uid == ::geteuid() ? "" : fmt::format("user {}'s ", uid);
  return whose + (kind.empty() ? fmt::format("process {}", pid) : fmt::format("{} {} (pid {})", kind, name, pid));
}

Json Daemon::label(Json result) const {
  result.update({{"kind", kind}, {"name", name}, {"pid", pid}, {"uid", uid}});
  return result;
}

Result<std::vector<Daemon>> find_daemons(const Arguments& given) {
  const auto wanted_pid = parse_digits(given.daemon);
  std::vector<Daemon> found;
  std::vector<Daemon> others;
  std::size_t denied = 0;
  for (const std::string& socket : telemetry::control_sockets()) {
    const auto peer = telemetry::control_peer(socket);
    if (peer.failed_with(Errc::kNotFound) || (wanted_pid && (!peer || std::cmp_not_equal(peer->pid, *wanted_pid))))
      continue;
    // Anybody can open such a socket, so only root listens to other users'.
    if (peer && ::geteuid() != 0 && peer->uid != ::geteuid()) {
      ++denied;
      continue;
    }
    const auto identity = telemetry::call_daemon(socket, "identify", Json::object(), kDefaultTimeout / 2);
    if (identity.failed_with(Errc::kNotFound) || identity.failed_with(Errc::kUnavailable)) continue;
    const Json about = identity ? *identity : Json();
    const Daemon daemon{socket,
                        peer ? peer->pid : 0,
                        text_at(about, "/kind"),
                        text_at(about, "/name"),
                        part_at(about, "/serving") == true,
                        peer ? peer->uid : 0};
    (wanted_pid || given.daemon.empty() || is_meant(daemon, given.daemon) ? found : others).push_back(daemon);
  }
  std::ranges::sort(found, {},
                    [](const Daemon& daemon) { return std::tuple(daemon.kind != "mount", daemon.name, daemon.pid); });
  if (!found.empty()) return found;
  if (denied > 0) return Error{Errc::kDenied, "a daemon serves only its own user and root; use sudo"};
  if (!given.daemon.empty()) {
    return fail(Errc::kNotFound, "no daemon is '{}'; {}", given.daemon,
                others.empty() ? "`sw-rdma-ctl status` lists them" : "there are " + titles_of(others));
  }
  return Error{
      Errc::kNotFound,
      "no mount or exporter is serving in this network namespace; `sw-rdma-ctl doctor` checks what one would need"};
}

Result<std::vector<Daemon>> choose_daemons(const Arguments& given) {
  SW_ASSIGN(auto daemons, find_daemons(given));
  if (daemons.size() == 1 || given.all) return daemons;
  return fail(Errc::kInvalid, "there are {}; choose one with --daemon NAME, or give --all", titles_of(daemons));
}

bool ask_each(const std::vector<Daemon>& daemons, const Arguments& given, const Ask& ask, const Show& show) {
  Json all = Json::array();
  bool all_answered = true;
  for (const Daemon& daemon : daemons) {
    const auto answer = ask(daemon);
    all_answered &= answer.ok();
    if (given.json) {
      all.push_back(daemon.label(answer ? *answer : Json{{"error", answer.error().message}}));
    } else if (answer) {
      print(show(daemon, *answer));
    } else {
      complain(daemon.title(), answer.error().message);
    }
  }
  if (given.json) print(telemetry::to_line({{"daemons", all}}));
  return all_answered;
}

void complain(std::string_view about, std::string_view message) {
  fmt::print(stderr, "{}", line(fmt::format("{}: {}: {}", kProgram, about, message)));
}

}  // namespace sw::ctl
