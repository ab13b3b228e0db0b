// One line per message on stderr, from any thread. Control characters are escaped, so a file name can't forge a line.
// A line starts with the time and the level, or with its priority if stderr is systemd's journal.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

#include "common/base/result.h"

namespace sw::log {

enum class Level { kTrace, kDebug, kInfo, kWarning, kError };

Result<Level> parse_level(std::string_view text);
void set_level(Level level);
bool enabled(Level level);
void write(Level level, std::string_view message);

// `text` with each control character as \xNN.
std::string printable(std::string_view text);

// Prints "<program>: <message>" as the one line of a failed start, and returns the exit status for it.
int report_fatal(std::string_view program, const Error& failure);

template <Level level>
struct Writer {
  template <typename... Args>
  void operator()(fmt::format_string<Args...> format, Args&&... args) const {
    if (enabled(level)) write(level, fmt::vformat(format, fmt::make_format_args(args...)));
  }
};

inline constexpr Writer<Level::kTrace> trace;
inline constexpr Writer<Level::kDebug> debug;
inline constexpr Writer<Level::kInfo> info;
inline constexpr Writer<Level::kWarning> warning;
inline constexpr Writer<Level::kError> error;

}  // namespace sw::log
