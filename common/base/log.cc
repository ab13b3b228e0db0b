#include "common/base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <atomic>
#include <cstdio>

#include "common/base/parse.h"

namespace sw::log {
namespace {

std::atomic<Level> threshold = Level::kInfo;

spdlog::logger& logger() {
  // Never destroyed: threads may log while the process exits.
  static auto* const instance = [] {
    auto* made = new spdlog::logger("", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    made->set_pattern("%Y-%m-%d %H:%M:%S.%e %l: %v");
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
  if (name == "trace") return Level::kTrace;
  if (name == "debug") return Level::kDebug;
  if (name == "info") return Level::kInfo;
  if (name == "warn" || name == "warning") return Level::kWarning;
  if (name == "error") return Level::kError;
  return fail(Errc::kInvalid, "'{}' is not a log level; use trace, debug, info, warning or error", text);
}

void set_level(Level level) {
  threshold.store(level, std::memory_order_relaxed);
}

bool enabled(Level level) {
  return level >= threshold.load(std::memory_order_relaxed);
}

void write(Level level, std::string_view message) {
  logger().log(to_spdlog(level), printable(message));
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
  fmt::print(stderr, "{}: {}\n", program, printable(failure.message));
  return failure.code == Errc::kInvalid ? 2 : 1;
}

}  // namespace sw::log
