#include "daemon/vfs/freshness.h"

#include <algorithm>

#include "common/base/hash.h"

namespace sw {

using namespace std::chrono_literals;

Freshness::Freshness(Consistency consistency) : watched_lifetime_(consistency == Consistency::kRelaxed ? 1h : 30s) {}

Instant Freshness::holds_if_asked_after(Instant now) const {
  if (now < current_from_.load() || now >= current_until_.load()) return Instant::max();
  return std::max(watching_since_.load(), now - watched_lifetime_);
}

void Freshness::not_watching() {
  watching_since_ = Instant::max();
  current_until_ = Instant::min();
}

void Freshness::stream_is_current(Instant from, Instant until) {
  current_from_ = from;
  current_until_ = until;
}

void Freshness::note_change(std::string_view name, Instant now) {
  std::atomic<Instant>& latest = changes_[stable_hash(name, {0}) % changes_.size()];
  for (Instant seen = latest; seen < now && !latest.compare_exchange_weak(seen, now);) {
  }
}

bool Freshness::changed_since(std::string_view name, Instant then) const {
  return changes_[stable_hash(name, {0}) % changes_.size()].load() >= then;
}

}  // namespace sw
