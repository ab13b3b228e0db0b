// What one thread reads a frontend's requests into. Safe from any thread.
#pragma once

#include <chrono>
#include <thread>

#include "common/base/mapping.h"

namespace sw {

// Off the heap, which would keep a burst's pages long after its threads have ended. Waits for memory, as `new` does.
inline Mapping request_buffer(std::size_t size) {
  while (true) {
    if (auto mapping = Mapping::anonymous(size)) return *std::move(mapping);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

}  // namespace sw
