#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "common/base/host_port.h"
#include "common/base/result.h"
#include "common/rdma/device.h"
#include "common/rdma/fabric_options.h"
#include "common/rdma/remote.h"

namespace sw::rdma {

// Called one at a time on the listener's thread, never after its destructor returns. Each may be empty; none may
// destroy the listener.
struct ListenerEvents {
  // Whether a peer may connect, beside the connections that are open; it is told the error's message. On kQuota its
  // host's other connections are checked for life, and on kBusy everybody's, so that a later try may find room.
  std::function<Status(const HostPort& peer, std::size_t open_from_host, std::size_t open_in_all)> admit;

  // By `admit`, or because the device failed.
  std::function<void(const HostPort& peer, const Error&)> refused;

  std::function<void(ClientId)> connected;

  // Once for each `connected`, when that connection can READ no more. Not called for those that the destructor ends.
  std::function<void(ClientId)> disconnected;

  // The device or its address is gone: destroy the listener and its regions, and bind again.
  std::function<void(const Error&)> lost;
};

// Accepts reliable connections on one address, over which peers READ the regions exposed on device(). Peers that send
// no client id are accepted too, without events. Destroying it ends every connection.
class Listener {
 public:
  // `address` may be a name, but not a wildcard; port 0 takes a free one. Each error names the cause and the cure:
  // kExists if the port is in use, kUnavailable with no usable device, kInvalid for an address that is on none,
  // kNoSpace if memlock is too low for a connection's queues.
  static Result<std::unique_ptr<Listener>> bind(const HostPort& address, const FabricOptions& options);

  virtual ~Listener() = default;

  // Starts accepting. Call it once.
  virtual Status listen(ListenerEvents events) = 0;

  // Numeric, with the port that was taken.
  virtual const HostPort& address() const = 0;
  virtual const std::shared_ptr<Device>& device() const = 0;
};

}  // namespace sw::rdma
