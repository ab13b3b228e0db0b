#include "daemon/vfs/trimmer.h"

#include "common/base/interrupt.h"

namespace sw {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kBatch = 512;

// The kernel says what it has forgotten in requests of their own.
constexpr Duration kForgetTime = 1ms;

// After this many batches in a row that free nothing, the rest is taken to be in use for a while.
constexpr int kMaxFailedAttempts = 16;
constexpr Duration kRest = 1s;

}  // namespace

void Trimmer::look() {
  if (!meter_.nearly_full() || running_.exchange(true)) return;
  worker_.submit([this] {
    trim();
    running_ = false;
  });
}

void Trimmer::trim() {
  for (int failed_attempts = 0; meter_.nearly_full();) {
    const std::uint64_t before = nodes_.departures();
    kernel_.release(nodes_.unused(kBatch));
    failed_attempts = interruptible_sleep(kForgetTime) && nodes_.departures() != before ? 0 : failed_attempts + 1;
    if (failed_attempts < kMaxFailedAttempts) continue;
    static_cast<void>(interruptible_sleep(kRest));
    return;
  }
}

}  // namespace sw
