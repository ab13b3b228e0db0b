#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "common/base/mutex.h"
#include "common/net/acceptor.h"
#include "common/net/web_server.h"
#include "common/telemetry/views/options.h"

namespace sw::telemetry {

// What --metrics-port and --admin-port serve. It listens until it is destroyed, and is safe from any thread.
class WebRoutes {
 public:
  // These are called on any thread. Without `sessions`, there is no such route.
  struct Pages {
    std::function<bool()> healthy;
    std::function<std::string()> outage;  // as StatusProvider's
    std::function<std::string()> metrics;
    std::function<std::string()> sessions;
  };

  // With `best_effort`, a port that can't be had is logged and tried again, and so is a token at each reload. Otherwise
  // they are errors.
  static Result<std::unique_ptr<WebRoutes>> start(const Options& options, Pages pages, bool best_effort);

  // Takes the token from its file again. After a failure the earlier one stays.
  Status reread_token();

 private:
  WebRoutes(Options options, Pages pages) : options_(std::move(options)), pages_(std::move(pages)) {}

  Status bind_ports();
  WebReply answer(const WebRequest& request, bool on_admin_port);
  bool is_authorised(const WebRequest& request);

  const Options options_;
  const Pages pages_;
  Mutex mutex_;
  std::string token_ SW_GUARDED_BY(mutex_);
  std::unique_ptr<Acceptor> metrics_;
  std::unique_ptr<Acceptor> admin_;
  std::optional<Periodic> retries_;  // last, so that it stops first
};

}  // namespace sw::telemetry
