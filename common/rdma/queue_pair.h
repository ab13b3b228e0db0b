// The seam between a client and verbs: tests put scripted versions of these two in the place of the real ones.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "common/base/bytes.h"
#include "common/base/clock.h"
#include "common/base/host_port.h"
#include "common/base/result.h"
#include "common/rdma/fabric_options.h"
#include "common/rdma/remote.h"

namespace sw::rdma {

struct Completion {
  std::uint64_t id = 0;

  // kInterrupted if the READ was only flushed, because something else put the queue pair in the error state; kDenied
  // for a remote access error.
  Status status;
};

// The client's end of a reliable connection. Destroying it ends every READ that is still posted.
// One thread at a time may poll; everything else is safe from any thread.
class QueuePair {
 public:
  virtual ~QueuePair() = default;

  // How many READs may be posted and not yet polled.
  virtual std::size_t depth() const = 0;
  virtual std::uint64_t max_read() const = 0;

  // The device and the settings in force, for people.
  virtual std::string description() const = 0;

  // `destination` lies in the connector's read buffer, and belongs to the device until `id` has been polled.
  virtual Status post_read(std::uint64_t id, const RemoteRange& source, std::byte* destination) = 0;

  // The completions so far, in order of posting. Waits up to `timeout` for the first; may return early with none.
  // They last until the next poll.
  virtual std::span<const Completion> poll(Duration timeout) = 0;

  // Whether the peer has ended the connection, or the device is gone. Does not wait.
  virtual bool disconnected() = 0;

  // Moves to the error state, which flushes whatever is posted.
  virtual void shut() = 0;
};

// One way to a peer.
struct Route {
  HostPort peer;
  std::string source;  // the local address to start from; if empty, the system's routing table decides

  bool operator==(const Route&) const = default;
};

// Makes connections whose READs land in one piece of memory. Safe from any thread.
class Connector {
 public:
  // Fails, naming the cause and the cure, if no device is usable or memlock is too low for `read_buffer`, which must
  // outlive the connector and its queue pairs. `read_buffer` is registered once with each device that a route leads to.
  // Devices go on resending lost packets for `read_timeout`.
  static Result<std::unique_ptr<Connector>> open(const FabricOptions& options, MutableBytes read_buffer,
                                                 Duration read_timeout);

  virtual ~Connector() = default;

  // One for each allowed device that has an address on the peer's own subnet, where several interfaces are on it.
  // Otherwise the system's route alone.
  virtual std::vector<Route> routes_to(const HostPort& peer) = 0;

  // The route decides the device, the GID and the MTU. An error names the cause and the cure.
  virtual Result<std::unique_ptr<QueuePair>> connect(const Route& route, ClientId client, Duration timeout) = 0;

  // Lets go of unplugged devices; call it every few seconds. True while queue pairs on one have yet to be destroyed.
  virtual bool shed_unplugged() { return false; }
};

}  // namespace sw::rdma
