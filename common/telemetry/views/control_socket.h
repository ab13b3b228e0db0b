// How sw-rdma-ctl reaches a daemon. Each listens on an abstract Unix socket, which needs no directory, leaves nothing
// behind, and is seen throughout the network namespace. A request is a line of JSON, {"command", "arguments"}. The
// answer is any number of {"progress"} lines, and then {"result"} or {"error"}.
#pragma once

#include <sys/types.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "common/net/acceptor.h"
#include "common/telemetry/views/json.h"

namespace sw::telemetry {

// Passes on part of an answer. It fails once nobody listens.
using Progress = std::function<Status(const Json&)>;

using RunCommand = std::function<Result<Json>(const std::string& command, const Json& arguments, const Progress&)>;

// Serves root and this process's user, and nobody else.
Result<std::unique_ptr<Acceptor>> open_control_socket(RunCommand run);

// The names of all that are open in this network namespace. Any user can make one.
std::vector<std::string> control_sockets();

// Who listens, in the kernel's word.
struct ControlPeer {
  pid_t pid = 0;  // 0 if it runs where this process can't see it
  uid_t uid = 0;
};

// kNotFound if it has closed.
Result<ControlPeer> control_peer(const std::string& socket_name);

// kDenied if this user is not served, and kTimedOut after `timeout` without a word.
Result<Json> call_daemon(const std::string& socket_name, std::string_view command, const Json& arguments,
                         Duration timeout, const Progress& on_progress = {});

}  // namespace sw::telemetry
