#include "common/telemetry/views/json.h"

#include <array>
#include <ctime>

#include "common/seaweed/file_id.h"

namespace sw::telemetry {

std::string to_line(const Json& value) {
  return value.dump(-1, ' ', true, Json::error_handler_t::replace) + '\n';
}

std::string format_time(WallTime time) {
  const auto whole = std::chrono::floor<std::chrono::seconds>(time);
  const std::time_t seconds = whole.time_since_epoch().count();
  std::tm parts{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%FT%T", ::gmtime_r(&seconds, &parts));
  return fmt::format("{}.{:03}Z", text.data(), (time - whole) / std::chrono::milliseconds(1));
}

std::uint64_t timestamp() {
  return in_nanoseconds(system_clock().wall_time().time_since_epoch());
}

Json growth(const Json& now, const Json& before) {
  if (now.is_number_unsigned() && before.is_number_unsigned()) {
    const auto count = now.get<std::uint64_t>();
    return count - std::min(count, before.get<std::uint64_t>());
  }
  Json grown = now;
  if (now.is_array() && before.is_array() && now.size() == before.size()) {
    for (std::size_t at = 0; at < now.size(); ++at) grown[at] = growth(now[at], before[at]);
  } else if (now.is_object()) {
    for (const auto& [key, value] : now.items()) {
      if (before.contains(key) && key != "last_activity_ns") grown[key] = growth(value, before[key]);
    }
  }
  return grown;
}

void to_json(Json& out, const IoTotals& totals) {
  out = {{"bytes_requested", totals.bytes_requested},
         {"bytes_transferred", totals.bytes_transferred},
         {"operations", totals.operations},
         {"errors", totals.errors},
         {"latency_ns", totals.latency_ns},
         {"queue_wait_ns", totals.queue_wait_ns},
         {"last_activity_ns", totals.last_activity_ns},
         {"latency_histogram", totals.latency_histogram}};
}

void to_json(Json& out, const Findings& findings) {
  out = Json::array();
  for (const auto& [verdict, check, found, cure] : findings.all()) {
    out.push_back(
        {{"verdict", Finding::kVerdictNames.at(raw(verdict))}, {"check", check}, {"found", found}, {"cure", cure}});
  }
}

}  // namespace sw::telemetry
