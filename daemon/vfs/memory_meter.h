#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "client/meta/entry.h"

namespace sw {

// Counts the memory of nodes, chunk lists and listings against their share of the budget. It refuses nothing: those who
// can do without, or give something back, look at it. Safe from any thread.
class MemoryMeter {
 public:
  // One owner's part of the count, until it is destroyed. Not synchronised.
  class Charge {
   public:
    explicit Charge(std::shared_ptr<MemoryMeter> meter) : meter_(std::move(meter)) {}
    Charge(const Charge&) = delete;
    Charge& operator=(const Charge&) = delete;
    ~Charge() { set(0); }

    void set(std::uint64_t bytes) {
      if (bytes != bytes_) meter_->used_.fetch_add(bytes - bytes_, std::memory_order_relaxed);
      bytes_ = bytes;
    }

   private:
    const std::shared_ptr<MemoryMeter> meter_;
    std::uint64_t bytes_ = 0;
  };

  explicit MemoryMeter(std::uint64_t limit) : limit_(limit) {}

  std::uint64_t limit() const { return limit_; }
  std::uint64_t used() const { return used_.load(std::memory_order_relaxed); }

  // Time to give back what has not been used for longest.
  bool nearly_full() const { return used() > limit_ / 8 * 7; }

  // Time to do without whatever is optional.
  bool full() const { return used() > limit_; }

 private:
  const std::uint64_t limit_;
  std::atomic<std::uint64_t> used_ = 0;
};

// What is kept of a node for the next daemon, counted as kNodeBytes is.
inline constexpr std::uint64_t kSavedNodeBytes = 192;

// What these hold on the heap, with the allocator's overhead.
std::uint64_t heap_bytes(const std::string& text);
std::uint64_t heap_bytes(const Metadata& metadata);
std::uint64_t heap_bytes(const Content& content);
std::uint64_t heap_bytes(const Entry& entry);

// What a FileReader of this content comes to hold besides.
std::uint64_t reader_bytes(const Content& content);

}  // namespace sw
