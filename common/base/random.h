#pragma once

#include <cstdint>

#include "common/base/bytes.h"

namespace sw {

// From the kernel's generator: fit for keys and for values that must not be guessed.
void fill_random(MutableBytes out);
std::uint64_t random_u64();

}  // namespace sw
