#pragma once

#include <cstdint>
#include <utility>

#include "common/base/bytes.h"
#include "common/base/result.h"

namespace sw {

// The size of the whole pages that a range of a file touches, which is what registering it pins.
std::uint64_t size_in_pages(ByteRange range);

// Owns mapped pages.
class Mapping {
 public:
  // A read-only view of the page cache. Only the kernel may read it: we would get SIGBUS once the file is truncated.
  static Result<Mapping> of_file(int fd, ByteRange range);
  static Result<Mapping> anonymous(std::uint64_t length);

  Mapping(Mapping&& other) noexcept
      : pages_(std::exchange(other.pages_, {})), bytes_(other.bytes_), writable_(other.writable_) {}
  Mapping& operator=(Mapping&&) = delete;
  ~Mapping();

  // Exactly what was asked for.
  MutableBytes bytes() const { return bytes_; }

  // Faults in a part of bytes() in one go. Only a hint: kernels before 5.14 ignore it.
  void populate(ByteRange part) const;

  // Gives an anonymous mapping's memory back. It then reads as zeros.
  void discard() const;

  // Whether every page is in memory. Linux always says yes about a file that we neither own nor may write.
  bool resident() const;

 private:
  Mapping(MutableBytes pages, MutableBytes bytes, bool writable) : pages_(pages), bytes_(bytes), writable_(writable) {}

  MutableBytes pages_;
  MutableBytes bytes_;
  bool writable_;
};

}  // namespace sw
