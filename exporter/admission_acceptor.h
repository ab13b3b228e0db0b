#pragma once

#include <sys/types.h>

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "common/base/host_port.h"
#include "common/base/result.h"
#include "common/base/unique_fd.h"
#include "exporter/admission.h"

namespace sw::exporter {

// Accepts the control plane's TCP connections, which gRPC itself can neither count nor filter. One that is not
// admitted is closed before a byte of it is read.
class AdmissionAcceptor {
 public:
  // Gets a socket that does not block, and closes it in its own time.
  using Serve = std::function<void(UniqueFd)>;

  // Listens on every address that the name has here. An error names the cause and the cure.
  static Result<std::unique_ptr<AdmissionAcceptor>> bind(const HostPort& address, Admission admission);

  ~AdmissionAcceptor();

  // Calls `serve` on a thread of its own until this is destroyed. Call it once.
  void start(Serve serve);

 private:
  // Nobody tells us when a socket is closed, but its descriptor then leads to another inode or to none.
  struct Accepted {
    std::string host;
    ino_t inode = 0;
  };
  using AcceptedSockets = std::map<int, Accepted>;

  explicit AdmissionAcceptor(Admission admission) : admission_(std::move(admission)) {}

  void accept_from(int listener, const Serve& serve);
  Status judge(const std::string& host);
  AcceptedSockets::iterator forget(AcceptedSockets::iterator accepted);

  const Admission admission_;
  std::vector<UniqueFd> listeners_;
  UniqueFd stop_;

  // Used only by the thread.
  AcceptedSockets accepted_;
  std::map<std::string, std::size_t> counts_;
  RefusalLog refusals_{"a control"};
  std::thread thread_;
};

}  // namespace sw::exporter
