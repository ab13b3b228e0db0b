#pragma once

#include <list>
#include <utility>

namespace sw {

// Items in the order of their last use, the oldest first. A position stays valid until its item is removed. For owners
// that choose their own victims, as when some can't be evicted; LruCache is for the others. Not thread-safe.
template <typename T>
class LruList {
 public:
  using Position = typename std::list<T>::iterator;

  // As the newest.
  template <typename... Args>
  Position add(Args&&... args) {
    return items_.emplace(items_.end(), std::forward<Args>(args)...);
  }

  void touch(Position position) { items_.splice(items_.end(), items_, position); }
  void remove(Position position) { items_.erase(position); }
  void remove_oldest() { items_.pop_front(); }
  void clear() { items_.clear(); }

  T& oldest() { return items_.front(); }
  const T& oldest() const { return items_.front(); }
  bool empty() const { return items_.empty(); }
  std::size_t size() const { return items_.size(); }
  auto begin() const { return items_.begin(); }
  auto end() const { return items_.end(); }

 private:
  std::list<T> items_;
};

}  // namespace sw
