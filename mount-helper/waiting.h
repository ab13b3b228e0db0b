#pragma once

#include <functional>
#include <string_view>

#include "common/base/clock.h"
#include "common/base/result.h"

namespace sw::helper {

// From now on, Ctrl-C and SIGTERM only end a wait, so that what was started can be cleared away.
void defer_signals();

// A moment between two looks at something. kInterrupted after a signal, and kTimedOut after `give_up`.
Status pause_before(Instant give_up, std::string_view awaited);

Status wait_until(const std::function<bool()>& done, Instant give_up, std::string_view awaited);

inline Instant after(Duration time) {
  return system_clock().now() + time;
}

}  // namespace sw::helper
