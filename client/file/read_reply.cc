#include "client/file/read_reply.h"

#include <algorithm>
#include <array>

namespace sw {

void ReadReply::append(Bytes bytes, std::shared_ptr<const void> owner) {
  if (pieces_.size() == kMaxPieces) flatten();
  pieces_.push_back(bytes);
  if (owner) owners_.push_back(std::move(owner));
  size_ += bytes.size();
}

void ReadReply::append(Buffer buffer) {
  auto owner = std::make_shared<Buffer>(std::move(buffer));
  const Bytes bytes = owner->bytes();
  append(bytes, std::move(owner));
}

void ReadReply::append_zeros(std::uint64_t count) {
  static std::array<std::byte, kMiB> zeros;  // never written, so it takes no memory
  while (count > 0) {
    const std::size_t step = std::min<std::uint64_t>(count, zeros.size());
    append(std::span(zeros).first(step), nullptr);
    count -= step;
  }
}

void ReadReply::flatten() {
  if (pieces_.empty()) return;
  Buffer copy = Buffer::on_heap(size_);
  copy_to(copy.bytes());
  *this = {};
  append(std::move(copy));
}

void ReadReply::copy_to(MutableBytes out) const {
  gather(pieces_, out);
}

}  // namespace sw
