#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "common/base/clock.h"
#include "common/base/thread_pool.h"
#include "daemon/transport/direct_reader.h"

namespace sw {

// Stands in for a reader that could not be made at the start, as for want of a device. While reads come, it tries
// again in the background; no read waits for that.
class LateReader final : public DirectReader {
 public:
  using Make = std::function<Result<std::unique_ptr<DirectReader>>()>;

  static constexpr Duration kBetweenTries = std::chrono::seconds(2);

  LateReader(Make make, const Clock& clock);

  Status read(const DirectRead& request, Buffer& destination) override;
  Status connect(const HostPort& server) override;

 private:
  Error try_again_if_due();

  const Make make_;
  const Clock& clock_;
  std::atomic<Instant> next_try_;  // never, while one is under way
  std::unique_ptr<DirectReader> owned_;
  std::atomic<DirectReader*> reader_ = nullptr;
  ThreadPool background_{"rdma-look", 1};  // last, so that it stops first
};

}  // namespace sw
