#pragma once

#include <memory>
#include <span>
#include <vector>

#include "common/base/buffer_pool.h"

namespace sw {

// The bytes of one read, in pieces that point into the buffers they were fetched to, and that keep those alive.
// Not synchronised.
class ReadReply {
 public:
  // Within what one writev takes.
  static constexpr std::size_t kMaxPieces = 512;

  // Without an owner, the bytes must last as long as the reply, or until flatten().
  void append(Bytes bytes, std::shared_ptr<const void> owner);
  void append(Buffer buffer);
  void append_zeros(std::uint64_t count);

  // Copies everything into one buffer of its own, and lets go of the others.
  void flatten();

  void copy_to(MutableBytes out) const;
  std::span<const Bytes> pieces() const { return pieces_; }
  std::size_t size() const { return size_; }

 private:
  std::vector<Bytes> pieces_;
  std::vector<std::shared_ptr<const void>> owners_;
  std::size_t size_ = 0;
};

}  // namespace sw
