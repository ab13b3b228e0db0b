#include "common/base/retry.h"

#include <algorithm>
#include <atomic>

#include "common/base/interrupt.h"
#include "common/base/log.h"
#include "common/base/parse.h"
#include "common/base/random.h"

namespace sw {

using namespace std::chrono_literals;

namespace {

constexpr Duration kMaxPause = 1s;
constexpr Duration kBetweenAnnouncements = 10s;

// Slow attempts can use the whole timeout up before the pauses have grown.
constexpr Duration kMaxUnannouncedTime = 5s;

// One line now and then for the whole process, however many calls are waiting.
void announce_wait(Instant now, Duration left, const Error& failure) {
  static std::atomic<Instant> next;
  Instant due = next.load();
  if (now < due || !next.compare_exchange_strong(due, now + kBetweenAnnouncements)) return;
  if (left > kNoTimeout / 2) {
    log::warning("waiting for as long as it takes: {}", failure.message);
    return;
  }
  log::warning("waiting up to {} more: {}", format_duration(std::chrono::ceil<std::chrono::seconds>(left)),
               failure.message);
}

}  // namespace

Backoff::Backoff(const Clock& clock, Duration timeout)
    : clock_(clock), began_(clock.now()), give_up_(began_ + timeout), pause_(10ms) {}

Status Backoff::after(const Error& failure) {
  const Instant now = clock_.now();
  const Duration left = give_up_ - now;
  if (left <= 0s) return failure;
  if (pause_ == kMaxPause || now - began_ > kMaxUnannouncedTime) announce_wait(now, left, failure);
  // Between half and all of the pause, so that a fleet does not come back in step.
  const Duration jittered = pause_ / 2 + pause_ * static_cast<int>(random_u64() % 64) / 128;
  pause_ = std::min<Duration>(pause_ * 2, kMaxPause);
  return interruptible_sleep(std::min(jittered, left));
}

}  // namespace sw
