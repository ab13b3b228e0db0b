#pragma once

#include <cstddef>
#include <cstdint>

#include "common/base/result.h"

namespace sw::sim {

// What lies between one client and the FakeStore. This one is perfect. Safe from any thread.
class Network {
 public:
  virtual ~Network() = default;

  // Each takes its time, and is kUnavailable if the message is lost.
  virtual Status carry_request() { return {}; }
  virtual Status carry_answer() { return {}; }

  // How often an event arrives. A failure breaks the stream.
  virtual Result<int> carry_event() { return 1; }

  // How many writes to the store the next rename makes before its connection breaks.
  virtual std::size_t rename_limit() { return SIZE_MAX; }

  // Calls `serve`, which returns a Result, at the other end.
  template <typename Serve>
  auto call(Serve serve) -> decltype(serve()) {
    SW_TRY(carry_request());
    auto answer = serve();
    SW_TRY(carry_answer());
    return answer;
  }
};

}  // namespace sw::sim
