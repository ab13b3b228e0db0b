// What one thread reads a frontend's requests into. Safe from any thread.
#pragma once

#include <new>

#include "common/base/mapping.h"

namespace sw {

// Off the heap, which would keep a burst's pages long after its threads have ended. Fails as `new` does.
inline Mapping request_buffer(std::size_t size) {
  auto mapping = Mapping::anonymous(size);
  if (!mapping) throw std::bad_alloc();
  return *std::move(mapping);
}

}  // namespace sw
