#pragma once

#include <sys/mman.h>

#include <cerrno>
#include <cstddef>
#include <type_traits>

#include "common/base/mapping.h"
#include "common/base/result.h"

namespace sw::exporter {

// An array in pages of its own. Unlike a vector it grows with no second copy and no spare room, and what it gives up
// goes back to the system at once.
template <typename T>
  requires std::is_trivially_copyable_v<T>
class PageArray {
 public:
  PageArray() = default;
  PageArray(const PageArray&) = delete;
  PageArray& operator=(const PageArray&) = delete;
  ~PageArray() { static_cast<void>(resize(0)); }

  // The items may move, and new ones have no particular value. A failure changes nothing.
  Status resize(std::size_t count) {
    const std::size_t before = memory_used();
    const std::size_t after = size_in_pages({0, count * sizeof(T)});
    if (after == 0 && before > 0) {
      ::munmap(items_, before);
      items_ = nullptr;
    } else if (after != before) {
      void* const start = before == 0
                              ? ::mmap(nullptr, after, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                              : ::mremap(items_, before, after, MREMAP_MAYMOVE);
      if (start == MAP_FAILED) return system_error("no memory for its index", errno, Errc::kNoSpace);
      items_ = static_cast<T*>(start);
    }
    size_ = count;
    return {};
  }

  std::size_t size() const { return size_; }
  std::size_t memory_used() const { return size_in_pages({0, size_ * sizeof(T)}); }

  T* begin() { return items_; }
  T* end() { return items_ + size_; }
  const T* begin() const { return items_; }
  const T* end() const { return items_ + size_; }
  T& operator[](std::size_t at) { return items_[at]; }

 private:
  T* items_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace sw::exporter
