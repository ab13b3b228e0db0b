#include "common/base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>

#include "common/base/parse.h"

namespace sw::log {
namespace {

constexpr std::array kLevelNames = {"trace", "debug", "info", "warning", "error"};

struct Threshold {
  std::atomic<Level> level = Level::kInfo;
};
std::array<Threshold, kComponentNames.size()> thresholds;

// Children inherit the variable, so it counts only if it names this very stream.
bool stderr_is_journal() {
  static const bool answer = [] {
    const char* stream = std::getenv("JOURNAL_STREAM");
    struct stat file{};
    return stream != nullptr && ::fstat(STDERR_FILENO, &file) == 0 &&
           stream == fmt::format("{}:{}", file.st_dev, file.st_ino);
  }();
  return answer;
}

// What the journal takes off the start of a line as its priority. Empty for any other reader.
std::string_view priority_prefix(Level level) {
  if (!stderr_is_journal()) return "";
  switch (level) {
    case Level::kError:
      return "<3>";
    case Level::kWarning:
      return "<4>";
    case Level::kInfo:
      return "<6>";
    case Level::kDebug:
    case Level::kTrace:
      break;
  }
  return "<7>";
}

spdlog::logger& logger() {
  // Never destroyed: threads may log while the process exits.
  static auto* const instance = [] {
    auto* made = new spdlog::logger("", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    made->set_pattern(stderr_is_journal() ? "%v" : "%Y-%m-%d %H:%M:%S.%e %l: %v");
    made->set_level(spdlog::level::trace);
    return made;
  }();
  return *instance;
}

spdlog::level::level_enum to_spdlog(Level level) {
  static_assert(spdlog::level::trace == 0 && spdlog::level::err == static_cast<int>(Level::kError));
  return static_cast<spdlog::level::level_enum>(level);
}

}  // namespace

Result<Level> parse_level(std::string_view text) {
  const std::string name = lowercase(trim(text));
  const auto* const found = std::ranges::find(kLevelNames, name == "warn" ? "warning" : name);
  if (found != kLevelNames.end()) return static_cast<Level>(found - kLevelNames.begin());
  return fail(Errc::kInvalid, "'{}' is not a log level; use trace, debug, info, warning or error", text);
}

Result<Component> parse_component(std::string_view text) {
  const auto* const found = std::ranges::find(kComponentNames, lowercase(trim(text)));
  if (found != kComponentNames.end()) return static_cast<Component>(found - kComponentNames.begin());
  return fail(Errc::kInvalid, "'{}' is not a component; use one of {}", text, fmt::join(kComponentNames, ", "));
}

std::string_view name_of(Level level) {
  return kLevelNames.at(static_cast<std::size_t>(level));
}

void set_level(Level level) {
  for (Threshold& threshold : thresholds) threshold.level = level;
}

void set_level(Level level, Component only) {
  thresholds.at(static_cast<std::size_t>(only)).level = level;
}

Level level_of(Component component) {
  return thresholds.at(static_cast<std::size_t>(component)).level.load(std::memory_order_relaxed);
}

bool enabled(Level level, Component component) {
  return level >= level_of(component);
}

void write(Level level, std::string_view message) {
  logger().log(to_spdlog(level), std::string(priority_prefix(level)) + printable(message));
}

std::string printable(std::string_view text) {
  std::string out;
  out.reserve(text.size());
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte < 0x20 || byte == 0x7f) {
      out += fmt::format("\\x{:02x}", byte);
    } else {
      out += c;
    }
  }
  return out;
}

int report_fatal(std::string_view program, const Error& failure) {
  fmt::print(stderr, "{}{}: {}\n", priority_prefix(Level::kError), program, printable(failure.message));
  return failure.code == Errc::kInvalid ? 2 : 1;
}

}  // namespace sw::log
