#pragma once

#include <cstdint>
#include <map>
#include <utility>

#include "common/base/lru_list.h"

namespace sw {

// A map whose entries each have a charge, and that evicts the least recently used to keep their sum within a capacity.
// Not thread-safe.
template <typename Key, typename Value>
class LruCache {
 public:
  // Null if there is none. Counts as a use. The pointer lasts until that entry is erased or evicted.
  Value* find(const Key& key) {
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    entries_.touch(found->second);
    return &found->second->value;
  }

  // Replaces any entry with that key. The new entry stays, whatever its charge.
  Value& insert(const Key& key, Value value, std::uint64_t charge, std::uint64_t capacity) {
    erase(key);
    while (!entries_.empty() && charged_ + charge > capacity) erase(Key(entries_.oldest().key));
    charged_ += charge;
    return index_.emplace(key, entries_.add(Entry{key, std::move(value), charge})).first->second->value;
  }

  void erase(const Key& key) {
    const auto found = index_.find(key);
    if (found == index_.end()) return;
    charged_ -= found->second->charge;
    entries_.remove(found->second);
    index_.erase(found);
  }

 private:
  struct Entry {
    Key key;
    Value value;
    std::uint64_t charge = 0;
  };

  LruList<Entry> entries_;
  std::map<Key, typename LruList<Entry>::Position> index_;
  std::uint64_t charged_ = 0;
};

}  // namespace sw
