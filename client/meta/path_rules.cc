#include "client/meta/path_rules.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "client/meta/ttl.h"
#include "common/base/parse.h"

namespace sw {
namespace {

// Longer than any file will be kept, and safe to add to a time.
constexpr std::uint64_t kMaxRetentionLength = 1ULL << 40;

std::string with_slash(const FilerPath& directory) {
  return directory.is_root() ? "/" : directory.str() + "/";
}

// Protobuf's JSON allows two spellings of each name.
nlohmann::json field(const nlohmann::json& object, const char* camel_case, const char* snake_case) {
  return object.value(camel_case, object.value(snake_case, nlohmann::json()));
}

}  // namespace

Result<PathRules> PathRules::parse(std::string_view json) try {
  const auto root = nlohmann::json::parse(json);
  // Before version 1, every rule was written with "worm": false, which then meant nothing.
  const bool false_overrides = root.value("version", 0) >= 1;
  PathRules parsed;
  for (const auto& location : root.value("locations", nlohmann::json::array())) {
    Rule& rule = parsed.rules_.emplace_back();
    rule.prefix = field(location, "locationPrefix", "location_prefix").get<std::string>();
    if (const auto worm = location.value("worm", nlohmann::json());
        worm == true || (worm == false && false_overrides)) {
      rule.write_once = worm.get<bool>();
    }
    // It writes 64-bit numbers as strings, and reads them either way.
    const auto seconds = field(location, "wormRetentionTimeSeconds", "worm_retention_time_seconds");
    const auto count = parse_digits(seconds.is_string() ? seconds.get<std::string>() : seconds.dump());
    rule.retention = Retention(std::min(count.value_or(0), kMaxRetentionLength));
    rule.ttl = parse_volume_ttl(location.value("ttl", ""));
  }
  std::ranges::sort(parsed.rules_, {}, &Rule::prefix);
  return parsed;
} catch (const nlohmann::json::exception& problem) {
  return fail(Errc::kCorrupt, "the filer's rules can't be read ({}); store them again with fs.configure",
              problem.what());
}

bool PathRules::tell_apart_files_in(const FilerPath& directory) const {
  const std::string start = with_slash(directory);
  return std::ranges::any_of(rules_, [&](const Rule& rule) {
    return rule.prefix.starts_with(start) && rule.prefix != start &&
           rule.prefix.find('/', start.size()) == std::string::npos;
  });
}

std::optional<PathRules::Retention> PathRules::write_once(const FilerPath& file) const {
  bool applies = false;
  Retention retention{};
  for (const Rule& rule : rules_) {
    if (!file.str().starts_with(rule.prefix)) continue;
    applies = rule.write_once.value_or(applies);
    if (rule.retention != Retention()) retention = rule.retention;
  }
  return applies ? std::optional(retention) : std::nullopt;
}

std::chrono::seconds PathRules::ttl(const FilerPath& file) const {
  std::chrono::seconds ttl{};
  for (const Rule& rule : rules_) {
    if (file.str().starts_with(rule.prefix) && rule.ttl != std::chrono::seconds()) ttl = rule.ttl;
  }
  return ttl;
}

bool PathRules::write_once_below(const FilerPath& directory) const {
  const std::string start = with_slash(directory);
  return std::ranges::any_of(rules_, [&](const Rule& rule) {
    return rule.write_once.value_or(false) && (start.starts_with(rule.prefix) || rule.prefix.starts_with(start));
  });
}

}  // namespace sw
