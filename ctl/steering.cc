// The commands that change what a daemon does.
#include <csignal>
#include <thread>

#include "common/base/log.h"
#include "common/base/parse.h"
#include "ctl/commands.h"
#include "ctl/daemons.h"
#include "ctl/terminal.h"
#include "ctl/text.h"

namespace sw::ctl {
namespace {

using namespace std::chrono_literals;

// A daemon takes up to two minutes over the requests that it has read.
constexpr Duration kMaxHandOverTime = 4min;

Result<bool> steer(const Arguments& given, const Ask& ask, const std::string& outcome) {
  SW_ASSIGN(const auto daemons, choose_daemons(given));
  return ask_each(daemons, given, ask,
                  [&](const Daemon& daemon, const Json& /*answer*/) { return line(daemon.title() + ": " + outcome); });
}

Ask grace_of(Duration time) {
  return [time](const Daemon& daemon) {
    return daemon.call("grace", {{"seconds", std::chrono::ceil<std::chrono::seconds>(time).count()}});
  };
}

// The next daemon is the same process, with another socket.
Result<Json> hand_over(const Daemon& daemon) {
  const auto tried = daemon.call("upgrade", Json::object(), kLongTimeout);
  if (!tried && !tried.failed_with(Errc::kUnavailable))
    return fail(Errc::kIo, "not handed over: {}", tried.error().message);
  const Arguments same{.daemon = daemon.pid == 0 ? daemon.name : std::to_string(daemon.pid)};
  for (const Instant give_up = system_clock().now() + kMaxHandOverTime; system_clock().now() < give_up;
       std::this_thread::sleep_for(20ms)) {
    if (daemon.pid != 0 && ::kill(daemon.pid, 0) != 0) return Error{Errc::kIo, "it has ended; see its log"};
    const auto found = find_daemons(same);
    if (!found || found->front().socket == daemon.socket || !found->front().serving) continue;
    SW_ASSIGN(const Json status, found->front().call("status"));
    if (part_at(status, "/fell_back") == true)
      return Error{Errc::kIo, "the new program could not start, so the earlier one goes on; see its log"};
    return Json{{"version", text_at(status, "/version")}};
  }
  return Error{Errc::kTimedOut, "the next daemon is not serving yet; see its log"};
}

std::string show_levels(const Daemon& daemon, const Json& answer) {
  Table table("ll");
  for (const auto& item : answer["levels"].items()) table.add({item.key(), text_at(item.value(), "")});
  return line(daemon.title() + ":") + table.str();
}

}  // namespace

Result<bool> log_level(const Arguments& given) {
  const std::vector<std::string>& words = given.operands;
  const bool only_shows = words.empty() || (words.size() == 1 && log::parse_component(words[0]));
  Json request = Json::object();
  if (words.size() == 2) SW_TRY(log::parse_component(words[0]));
  if (words.size() == 2) request["component"] = words[0];
  if (!only_shows) SW_TRY(log::parse_level(words.back()));
  if (!only_shows) request["level"] = words.back();
  SW_ASSIGN(const auto daemons, only_shows ? find_daemons(given) : choose_daemons(given));
  const auto ask = [&](const Daemon& daemon) -> Result<Json> {
    SW_ASSIGN(const Json levels, daemon.call("log-level", request));
    if (words.empty() || !only_shows) return Json{{"levels", levels}};
    const std::string component = lowercase(trim(words[0]));
    return Json{{"levels", {{component, text_at(levels, "/" + component)}}}};
  };
  return ask_each(daemons, given, ask, show_levels);
}

Result<bool> reload(const Arguments& given) {
  SW_ASSIGN(const auto daemons, choose_daemons(given));
  const auto show = [](const Daemon& daemon, const Json& answer) {
    std::string left;
    for (const Json& option : part_at(answer, "/not_applied")) {
      left += (left.empty() ? ", except for what takes a restart: " : ", ") + text_at(option, "");
    }
    return line(daemon.title() + ": reloaded" + left);
  };
  return ask_each(daemons, given, [](const Daemon& daemon) { return daemon.call("reload"); }, show);
}

Result<bool> upgrade(const Arguments& given) {
  SW_ASSIGN(auto daemons, find_daemons(given));
  std::erase_if(daemons, [](const Daemon& daemon) { return daemon.kind == "exporter"; });
  if (daemons.empty()) return Error{Errc::kInvalid, "only a mount is handed over; drain an exporter, and restart it"};
  if (daemons.size() > 1) SW_TRY(choose_daemons(given));
  return ask_each(daemons, given, hand_over, [](const Daemon& daemon, const Json& answer) {
    return line(fmt::format("{}: handed over to version {}", daemon.title(), text_at(answer, "/version")));
  });
}

Result<bool> grace(const Arguments& given) {
  SW_ASSIGN(const Duration time, parse_duration(given.operands.front(), 1s, 24h * 365));
  return steer(given, grace_of(time), "no new leases for " + format_duration(time));
}

Result<bool> drain(const Arguments& given) {
  const auto ask = [](const Daemon& daemon) {
    ProgressLine progress;
    return daemon.call("drain", Json::object(), kDefaultTimeout, [&](const Json& part) {
      progress.show(as_count(number_at(part, "/leases")) + " leases remain");
      return Status();
    });
  };
  return steer(given, ask, "drained; reads go by HTTP until `sw-rdma-ctl resume`");
}

Result<bool> resume(const Arguments& given) {
  return steer(given, grace_of({}), "resumed");
}

}  // namespace sw::ctl
