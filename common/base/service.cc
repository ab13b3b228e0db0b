#include "common/base/service.h"

#include <systemd/sd-daemon.h>

#include <boost/locale/utf.hpp>
#include <cstdint>
#include <string>

#include "common/base/log.h"

namespace sw::service {
namespace {

constexpr int kPingsInWatchdogTime = 3;

// A line break would start another variable. systemd drops a status that is not UTF-8, and a message over 4 KiB.
std::string status_variable(std::string_view text) {
  namespace utf = boost::locale::utf;
  std::string line;
  while (!text.empty()) {
    auto end = text.begin();
    const utf::code_point point = utf::utf_traits<char>::decode(end, text.end());
    const bool valid = point != utf::illegal && point != utf::incomplete;
    const std::string_view character = valid ? std::string_view(text.begin(), end) : text.substr(0, 1);
    const std::string shown =
        valid ? log::printable(character) : fmt::format("\\x{:02x}", static_cast<unsigned char>(character.front()));
    if (line.size() + shown.size() > kLongestStatus) break;
    line += shown;
    text.remove_prefix(character.size());
  }
  return "STATUS=" + line;
}

void notify(const std::string& variables) {
  if (const int result = ::sd_notify(0, variables.c_str()); result < 0) {
    log::debug("{}", system_error("can't notify systemd", -result).message);
  }
}

}  // namespace

void ready(std::string_view text) {
  notify("READY=1\n" + status_variable(text));
}

void status(std::string_view text) {
  notify(status_variable(text));
}

void stopping() {
  notify("STOPPING=1\n" + status_variable("stopping"));
}

void failed(std::string_view text) {
  notify(status_variable(text));
}

Watchdog::Watchdog() {
  std::uint64_t microseconds = 0;
  if (::sd_watchdog_enabled(0, &microseconds) <= 0) return;
  const Duration limit = std::chrono::microseconds(microseconds);
  pings_.emplace("watchdog", limit / kPingsInWatchdogTime, [] { notify("WATCHDOG=1"); });
}

}  // namespace sw::service
