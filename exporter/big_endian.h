#pragma once

#include <concepts>
#include <cstddef>
#include <cstring>

#include <endian.h>

#include "common/base/bytes.h"

namespace sw::exporter {

// The integer at `offset`, which the caller has checked to lie inside `bytes`.
template <std::unsigned_integral T>
T load_big_endian(Bytes bytes, std::size_t offset) {
  std::uint64_t value = 0;
  std::memcpy(&value, bytes.data() + offset, sizeof(T));
  return static_cast<T>(be64toh(value) >> (64 - 8 * sizeof(T)));
}

}  // namespace sw::exporter
