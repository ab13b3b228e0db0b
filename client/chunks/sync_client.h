#pragma once

#include <memory>
#include <optional>

#include "common/base/clock.h"
#include "common/base/host_port.h"
#include "common/base/result.h"
#include "common/seaweed/file_id.h"

namespace sw {

// Asks volume servers, at their gRPC addresses, to sync a volume's data and index to disk. Safe from any thread.
class SyncClient {
 public:
  // Destroying it cancels the call.
  class Call {
   public:
    virtual ~Call() = default;

    // Nothing if it is still under way after `timeout`. kNotFound if the server has no such plain volume.
    virtual std::optional<Status> wait_for(Duration timeout) = 0;
  };

  virtual ~SyncClient() = default;

  // Whether the server has ever answered such a call, and has refused none. The first question can take two seconds.
  virtual bool is_usable(const HostPort& server) = 0;

  virtual std::unique_ptr<Call> start(const HostPort& server, VolumeId volume) = 0;
};

}  // namespace sw
