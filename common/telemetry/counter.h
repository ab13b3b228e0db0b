// The pieces that counters are made of. All are safe from any thread, and none has a lock that all callers share.
#pragma once

#include <sched.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <memory>

#include "common/base/clock.h"
#include "common/base/mutex.h"
#include "common/base/read_mostly.h"

namespace sw::telemetry {

inline std::uint64_t in_nanoseconds(Duration duration) {
  return static_cast<std::uint64_t>(std::max(duration, Duration()) / std::chrono::nanoseconds(1));
}

// Only grows.
class Counter {
 public:
  void add(std::uint64_t amount = 1) {
    if (amount != 0) value_.fetch_add(amount, std::memory_order_relaxed);
  }
  std::uint64_t value() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<std::uint64_t> value_ = 0;
};

// Copies of a set of counters, so that processors seldom write to the same cache line. Whoever reads them adds them up.
template <typename T, std::size_t kCount>
class Spread {
 public:
  T& local() { return copies_[static_cast<unsigned>(::sched_getcpu()) % kCount]; }

  auto begin() const { return copies_.begin(); }
  auto end() const { return copies_.end(); }

 private:
  struct alignas(64) Copy : T {};
  std::array<Copy, kCount> copies_{};
};

// A set of counters for each key. Once there are `max`, further keys share the set of `others`.
template <typename Key, typename T>
class Keyed {
 public:
  using Map = std::map<Key, std::shared_ptr<T>, std::less<>>;

  Keyed(std::size_t max, Key others) : max_(max), others_(std::move(others)) {}

  // Null if there is none.
  std::shared_ptr<T> find(const auto& key) const {
    auto map = map_.get();
    const auto found = map->find(key);
    if (found == map->end()) return nullptr;
    T* const value = found->second.get();
    return {std::move(map), value};
  }

  // Made on first use.
  std::shared_ptr<T> of(const auto& key) {
    if (auto known = find(key)) return known;
    if (auto shared = full() ? find(others_) : nullptr) return shared;
    const MutexLock lock(changing_);
    Map map = *map_.get();
    std::shared_ptr<T>& entry = map[map.size() < max_ || map.contains(key) ? Key(key) : others_];
    if (!entry) entry = std::make_shared<T>();
    std::shared_ptr<T> made = entry;
    map_.set(std::move(map));
    return made;
  }

  // False if there was none.
  bool erase(const Key& key) {
    const MutexLock lock(changing_);
    Map map = *map_.get();
    if (map.erase(key) == 0) return false;
    map_.set(std::move(map));
    return true;
  }

  bool full() const { return map_.get()->size() >= max_; }
  Map all() const { return *map_.get(); }

 private:
  const std::size_t max_;
  const Key others_;
  Mutex changing_;
  ReadMostly<Map> map_;
};

}  // namespace sw::telemetry
