// Tells systemd how the program is doing. Without systemd, all of this does nothing. Safe from any thread.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/periodic.h"
#include "common/base/unique_fd.h"

namespace sw::service {

// A status may be any text. It is shown as one line, with control characters and what is not UTF-8 as \xNN, and is cut
// to this many bytes.
inline constexpr std::size_t kMaxStatusLength = 2048;

// The start is complete.
void ready(std::string_view text);

void status(std::string_view text);
void stopping();

// Why the program is about to exit. systemd keeps it as the unit's StatusText.
void failed(std::string_view text);

// The descriptor store, which a unit's next process inherits. Call the last before any thread has been started.
void store_descriptor(std::string_view name, int fd);
void remove_descriptor(std::string_view name);
std::vector<std::pair<std::string, UniqueFd>> stored_descriptors();

// Pings systemd while it lives, if the unit has WatchdogSec. That takes a thread, so block signals first.
class Watchdog {
 public:
  Watchdog();

 private:
  std::optional<Periodic> pings_;
};

}  // namespace sw::service
