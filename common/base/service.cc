#include "common/base/service.h"

#include <systemd/sd-daemon.h>

#include <boost/locale/utf.hpp>
#include <cstdint>
#include <cstdlib>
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
    if (line.size() + shown.size() > kMaxStatusLength) break;
    line += shown;
    text.remove_prefix(character.size());
  }
  return "STATUS=" + line;
}

void notify(const std::string& variables, int fd = -1) {
  if (const int result = ::sd_pid_notify_with_fds(0, 0, variables.c_str(), &fd, fd < 0 ? 0 : 1); result < 0) {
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

// Polling a FUSE connection would cost every request a call.
void store_descriptor(std::string_view name, int fd) {
  notify(fmt::format("FDSTORE=1\nFDPOLL=0\nFDNAME={}", name), fd);
}

void remove_descriptor(std::string_view name) {
  notify(fmt::format("FDSTOREREMOVE=1\nFDNAME={}", name));
}

std::vector<std::pair<std::string, UniqueFd>> stored_descriptors() {
  char** names = nullptr;
  const int count = ::sd_listen_fds_with_names(1, &names);
  std::vector<std::pair<std::string, UniqueFd>> stored;
  for (int index = 0; index < count; ++index) {
    stored.emplace_back(names[index], SD_LISTEN_FDS_START + index);
    std::free(names[index]);
  }
  std::free(static_cast<void*>(names));
  return stored;
}

Watchdog::Watchdog() {
  std::uint64_t microseconds = 0;
  if (::sd_watchdog_enabled(0, &microseconds) <= 0) return;
  const Duration limit = std::chrono::microseconds(microseconds);
  pings_.emplace("watchdog", limit / kPingsInWatchdogTime, [] { notify("WATCHDOG=1"); });
}

}  // namespace sw::service
