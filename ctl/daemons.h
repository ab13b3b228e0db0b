// Finding the daemons of this host, and asking them.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "common/telemetry/views/control_socket.h"
#include "ctl/answers.h"
#include "ctl/arguments.h"

namespace sw::ctl {

inline constexpr Duration kDefaultTimeout = std::chrono::seconds(10);

// For commands that wait for the cluster.
inline constexpr Duration kLongTimeout = std::chrono::minutes(10);

struct Daemon {
  std::string socket;
  pid_t pid = 0;
  std::string kind;  // "mount" or "exporter"; empty if it does not answer
  std::string name;
  bool serving = false;
  uid_t uid = 0;

  // Safe from any thread. `on_progress` may let a value of a wrong type throw, which becomes the error.
  Result<Json> call(std::string_view command, const Json& arguments = Json::object(),
                    Duration timeout = kDefaultTimeout, const telemetry::Progress& on_progress = {}) const;

  // It names the user unless that is root or this one, since anybody can pose as a daemon.
  std::string title() const;

  // `result` with the keys that say whose it is.
  Json label(Json result) const;
};

// Those that --daemon names, or all that this user may ask. kNotFound if there is none, and kDenied if all are others'.
Result<std::vector<Daemon>> find_daemons(const Arguments& given);

// For a command that changes something: with a choice of daemons, the user must make it.
Result<std::vector<Daemon>> choose_daemons(const Arguments& given);

// Prints each daemon's answer: as one JSON object for all, or as `show` has it. False if any gave none.
using Ask = std::function<Result<Json>(const Daemon&)>;
using Show = std::function<std::string(const Daemon&, const Json&)>;
bool ask_each(const std::vector<Daemon>& daemons, const Arguments& given, const Ask& ask, const Show& show);

// One line on stderr.
void complain(std::string_view about, std::string_view message);

}  // namespace sw::ctl
