#pragma once

#include <array>
#include <atomic>
#include <string_view>

#include "daemon/vfs/types.h"

namespace sw {

// A hard link can change under another name, and a TTL ends with no event.
inline bool can_change_silently(const Metadata& metadata) {
  return !metadata.hard_link_id.empty() || metadata.ttl != std::chrono::seconds();
}

// Decides how long the filer's word holds: a second in any case, and far longer while the event stream would tell us of
// a change. Safe from any thread.
class Freshness {
 public:
  explicit Freshness(Consistency consistency);

  // The stream can lose an event without a sign, so even what it vouches for expires.
  Duration watched_lifetime() const { return watched_lifetime_; }

  // The answer to a question that was put after this still holds, unless an event has said otherwise.
  Instant holds_if_asked_after(Instant now) const;

  // Every change from then on will be reported; earlier ones may have been missed.
  void watching_since(Instant then) { watching_since_ = then; }
  void not_watching();

  // The stream vouches for nothing outside this period, since changes may be waiting in it. For one thread at a time.
  void stream_is_current(Instant from, Instant until);

  // An event can overtake the answer that it outdates, when there is no node yet to mark. So changes are remembered by
  // name. One name may be taken for another, but none is missed.
  void note_change(std::string_view name, Instant now);
  bool changed_since(std::string_view name, Instant then) const;

  // The events of a large directory's rename take a while to work off.
  void note_rename(Instant now) { last_rename_ = now; }
  bool renamed_since(Instant then) const { return last_rename_.load() >= then; }

 private:
  const Duration watched_lifetime_;
  std::atomic<Instant> watching_since_ = Instant::max();
  std::atomic<Instant> current_from_ = Instant::min();
  std::atomic<Instant> current_until_ = Instant::min();
  std::atomic<Instant> last_rename_ = Instant::min();
  std::array<std::atomic<Instant>, 8192> changes_{};
};

}  // namespace sw
