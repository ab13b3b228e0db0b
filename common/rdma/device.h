// Verbs don't survive a fork: open devices only after the last one.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "common/base/log.h"
#include "common/base/result.h"
#include "common/rdma/fabric_options.h"

struct ibv_context;
struct ibv_pd;

namespace sw::rdma {

class EventThread;

struct DeviceLimits {
  std::uint64_t regions = 0;  // max_mr
  std::uint64_t region_bytes = 0;
  std::uint64_t message_bytes = 0;
  std::uint32_t queue_depth = 0;        // of a send queue together with its completion queue
  std::uint8_t reads_as_initiator = 0;  // outstanding on one connection
  std::uint8_t reads_as_target = 0;
  bool pages_on_demand = false;  // peers can READ memory that is not pinned
};

// An open card with one protection domain. Its asynchronous events are drained and logged by a thread of its own.
// Whatever is made on it keeps it alive. Safe from any thread.
class Device {
 public:
  // The allowed devices that open and have an active port. Never empty: the error names the cause and the cure.
  static Result<std::vector<std::shared_ptr<Device>>> open_all(const FabricOptions& options);

  // For use inside common/rdma. `context` is librdmacm's. The loss of a port is logged at `outage`: a client warns of
  // the paths that it breaks instead.
  static Result<std::shared_ptr<Device>> open(ibv_context* context, const FabricOptions& options,
                                              log::Level outage = log::Level::kInfo);

  // The removal of a device may wait for this, so call it every few seconds. Returns whether an unplugged one is still
  // open, because something that was made on it has yet to be destroyed.
  static bool close_unplugged();

  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device();

  const std::string& name() const { return name_; }
  const DeviceLimits& limits() const { return limits_; }

  bool plugged_in() const;

  // For use inside common/rdma.
  ibv_context* context() const { return context_.get(); }
  ibv_pd* domain() const { return domain_; }

 private:
  Device(std::shared_ptr<ibv_context> context, ibv_pd* domain, std::string name, const DeviceLimits& limits);
  bool log_event(bool verbose, log::Level outage);

  const std::shared_ptr<ibv_context> context_;
  ibv_pd* const domain_;
  const std::string name_;
  const DeviceLimits limits_;
  std::unique_ptr<EventThread> events_;
};

}  // namespace sw::rdma
