#pragma once

#include <atomic>

#include "common/base/clock.h"
#include "common/base/host_port.h"
#include "common/base/result.h"
#include "common/security/security.h"

namespace sw::exporter {

// An exporter that was not given the read key would hand out what its volume server guards. So while it has no key, it
// makes sure that the server asks for no token. Safe from any thread.
class SigningCheck {
 public:
  SigningCheck(const Keyring& keyring, HostPort http_address) : keyring_(keyring), address_(std::move(http_address)) {}

  // kTimedOut if the server is slow, and else kUnavailable, naming the cure. A success holds for a second.
  Status check();

 private:
  Status ask();

  const Keyring& keyring_;
  const HostPort address_;
  std::atomic<Instant> open_until_ = Instant::min();
  std::atomic<bool> warned_ = false;
};

}  // namespace sw::exporter
