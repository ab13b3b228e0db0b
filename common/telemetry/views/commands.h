#pragma once

#include <functional>
#include <map>
#include <string>

#include "common/telemetry/views/control_socket.h"

namespace sw::telemetry {

// All that a daemon can be asked or told. sw-rdma-ctl, D-Bus and the HTTP routes only translate to these. Once all are
// added, it is safe from any thread.
class Commands {
 public:
  struct Call {
    const Json& arguments;
    const Progress& progress;
  };

  // It runs on any thread, and ends soon once that is interrupted. It may let an argument of a wrong type throw.
  using Handler = std::function<Result<Json>(const Call&)>;

  void add(std::string name, Handler handler) { handlers_.emplace(std::move(name), std::move(handler)); }

  Result<Json> run(const std::string& name, const Json& arguments = Json::object(),
                   const Progress& progress = {}) const;

 private:
  std::map<std::string, Handler> handlers_;
};

// The result of a command that has nothing to tell.
Result<Json> done(const Status& outcome = {});

}  // namespace sw::telemetry
