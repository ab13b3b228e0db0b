#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "client/chunks/direct_reader.h"
#include "common/base/clock.h"
#include "common/base/periodic.h"

namespace sw {

// Stands in for a reader that could not be made at the start, as for want of a device, and refuses reads until it has
// been made in the background.
class LateReader final : public DirectReader {
 public:
  // Gives null while there is no reader to be had. It is called on a thread of its own.
  using Make = std::function<std::unique_ptr<DirectReader>()>;

  LateReader(Make make, Duration between_tries);

  Status read(const DirectRead& request, Buffer& destination) override;
  Status connect(const HostPort& server) override;
  std::size_t servers_with_leases() const override;

 private:
  std::unique_ptr<DirectReader> owned_;  // for the thread
  std::atomic<DirectReader*> reader_ = nullptr;
  Periodic tries_;  // last, so that it stops first
};

}  // namespace sw
