// One line per message on stderr, from any thread. Control characters are escaped, so a file name can't forge a line.
// A line starts with the time and the level, or with its priority if stderr is systemd's journal.
#pragma once

#include <fmt/core.h>

#include <array>
#include <string>
#include <string_view>
#include <type_traits>

#include "common/base/result.h"

namespace sw::log {

enum class Level { kTrace, kDebug, kInfo, kWarning, kError };

// Each has a level of its own. A message belongs to that of the directory where it is written.
enum class Component { kMain, kFrontend, kVfs, kData, kTransport, kRdma, kFiler, kExporter };
inline constexpr std::array kComponentNames = {"main",      "frontend", "vfs",   "data",
                                               "transport", "rdma",     "filer", "exporter"};

constexpr Component component_of(std::string_view source_file) {
  const std::string_view path = source_file.substr(0, source_file.rfind('/'));
  const std::string_view directory = path.substr(path.rfind('/') + 1);
  if (directory == "fuse" || directory == "kmod") return Component::kFrontend;
  if (directory == "locks") return Component::kVfs;
  if (directory == "file" || directory == "disk_cache") return Component::kData;
  if (directory == "chunks") return Component::kTransport;
  if (directory == "meta") return Component::kFiler;
  for (std::size_t index = 0; index < kComponentNames.size(); ++index) {
    if (directory == kComponentNames.at(index)) return static_cast<Component>(index);
  }
  return Component::kMain;
}

Result<Level> parse_level(std::string_view text);
Result<Component> parse_component(std::string_view text);
std::string_view name_of(Level level);

void set_level(Level level);
void set_level(Level level, Component only);
Level level_of(Component component);
bool enabled(Level level, Component component);
void write(Level level, std::string_view message);

// `text` with each control character as \xNN.
std::string printable(std::string_view text);

// Prints "<program>: <message>" as the one line of a failed start, and returns the exit status for it.
int report_fatal(std::string_view program, const Error& failure);

// A format string, and where it was written.
template <typename... Args>
struct Format {
  consteval Format(const char* format, const char* source_file = __builtin_FILE())
      : text(format), component(component_of(source_file)) {}

  fmt::format_string<Args...> text;
  Component component;
};

template <typename... Args>
void at(Level level, Format<std::type_identity_t<Args>...> format, Args&&... args) {
  if (enabled(level, format.component)) write(level, fmt::vformat(format.text, fmt::make_format_args(args...)));
}

template <Level level>
struct Writer {
  template <typename... Args>
  void operator()(Format<std::type_identity_t<Args>...> format, Args&&... args) const {
    at<Args...>(level, format, std::forward<Args>(args)...);
  }
};

inline constexpr Writer<Level::kTrace> trace;
inline constexpr Writer<Level::kDebug> debug;
inline constexpr Writer<Level::kInfo> info;
inline constexpr Writer<Level::kWarning> warning;
inline constexpr Writer<Level::kError> error;

}  // namespace sw::log
