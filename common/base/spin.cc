#include "common/base/spin.h"

#include <algorithm>
#include <thread>

namespace sw {
namespace {

constexpr std::uint32_t kForgivenFailures = 3;
constexpr std::uint32_t kMaxDoublings = 8;

std::atomic<std::uint32_t> waiting_threads = 0;

}  // namespace

void Spinner::wait(const std::function<bool()>& poll, const std::function<void()>& sleep) {
  const bool alone = ++waiting_threads == 1;
  if (!alone || !spin(poll)) sleep();
  --waiting_threads;
}

bool Spinner::spin(const std::function<bool()>& poll) {
  if (rest_ > 0) {
    --rest_;
    return false;
  }
  const Instant give_up = std::chrono::steady_clock::now() + longest_;
  while (!poll()) {
    if (waiting_threads > 1) return false;
    if (std::chrono::steady_clock::now() >= give_up) {
      if (++failures_ > kForgivenFailures) rest_ = 1 << std::min(failures_ - kForgivenFailures, kMaxDoublings);
      return false;
    }
    std::this_thread::yield();  // the server may need this very processor
  }
  failures_ = 0;
  return true;
}

}  // namespace sw
