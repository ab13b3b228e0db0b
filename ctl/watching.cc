// The commands that show what is under way.
#include <atomic>
#include <thread>

#include "common/base/interrupt.h"
#include "common/base/mutex.h"
#include "ctl/commands.h"
#include "ctl/daemons.h"
#include "ctl/terminal.h"
#include "ctl/text.h"

namespace sw::ctl {
namespace {

std::string show_event(const Json& event) {
  const std::string time = text_at(event, "/time");
  const std::string peer = text_at(event, "/peer");
  const std::string error = text_at(event, "/error");
  const double bytes = number_at(event, "/bytes");
  return fmt::format("{} {:<10} {:>9} {:>10}  {}{}{}", time.substr(time.find('T') + 1), text_at(event, "/op"),
                     as_time(number_at(event, "/duration_ns")), bytes == 0 ? "" : as_size(bytes),
                     text_at(event, "/target"), peer.empty() ? "" : " with " + peer, error.empty() ? "" : ": " + error);
}

std::string show_sessions(const Daemon& daemon, const Json& answer) {
  Table table("lllllrr");
  table.add({"SESSION", "OP", "TARGET", "PEER", "STATE", "AGE", "STAGING"});
  for (const Json& session : part_at(answer, "/sessions")) {
    table.add({text_at(session, "/session_id"), text_at(session, "/op"), text_at(session, "/target"),
               text_at(session, "/peer"), text_at(session, "/state"), as_time(number_at(session, "/age_ms") * 1e6),
               as_size(number_at(session, "/staging_bytes"))});
  }
  return line(daemon.title() + ":") + (table.rows() > 1 ? table.str() : "  No RDMA transfer is under way.\n");
}

}  // namespace

Result<bool> trace(const Arguments& given) {
  SW_ASSIGN(const auto daemons, find_daemons(given));
  Mutex mutex;
  std::uint64_t shown = 0;
  std::stop_source enough;
  std::atomic<bool> well = true;
  const auto follow = [&](const Daemon& daemon) {
    bool announced = false;
    const auto show = [&](const Json& batch) {
      const MutexLock lock(mutex);
      if (!std::exchange(announced, true)) complain(daemon.title(), "tracing; Ctrl-C ends it");
      if (const double dropped = number_at(batch, "/dropped"); dropped > 0)
        complain(daemon.title(), as_count(dropped) + " operations were too fast to show");
      std::string out;
      for (const Json& event : part_at(batch, "/events")) {
        if (enough.stop_requested()) break;
        out += given.json ? telemetry::to_line(daemon.label(event))
                          : line((daemons.size() > 1 ? fmt::format("{:>7} ", daemon.pid) : "") + show_event(event));
        if (++shown == given.count) enough.request_stop();
      }
      print(out);
      return enough.stop_requested() ? interrupted_error() : Status();
    };
    const auto ended = daemon.call("trace", Json::object(), kDefaultTimeout, show);
    if (ended || ended.failed_with(Errc::kInterrupted)) return;
    complain(daemon.title(), ended.error().message);
    well = false;
  };
  std::vector<std::jthread> threads;
  threads.reserve(daemons.size());
  for (const Daemon& daemon : daemons) threads.emplace_back(follow, std::cref(daemon));
  threads.clear();
  return well.load();
}

Result<bool> sessions(const Arguments& given) {
  SW_ASSIGN(const auto daemons, find_daemons(given));
  return ask_each(daemons, given, [](const Daemon& daemon) { return daemon.call("sessions"); }, show_sessions);
}

}  // namespace sw::ctl
