#include "daemon/settings/configuration.h"

#include <algorithm>
#include <cctype>

#include "common/base/config_file.h"
#include "common/base/parse.h"
#include "common/base/small_file.h"

namespace sw {
namespace {

constexpr std::size_t kMaxWarnings = 20;

std::string as_key(std::string name) {
  for (char& c : name) c = c == '-' || c == '.' ? '_' : static_cast<char>(std::toupper(c));
  return name;
}

// The level in a filter such as "info,sw_kd=debug,h2=off": the most talkative for the vendor's own code, or else the
// general one.
std::optional<std::string> level_in_rust_log(std::string_view filter) {
  std::optional<std::string> general;
  std::optional<std::string> own;
  for (const std::string& directive : split_list(lowercase(filter))) {
    const auto equals = directive.find('=');
    const bool is_own = directive.starts_with("sw") || directive.starts_with("seaweed");
    std::string level(trim(directive.substr(equals + 1)));
    if (is_own && equals == std::string::npos) level = "trace";
    if (level == "off") level = "error";
    const auto parsed = log::parse_level(level);
    if (!parsed) continue;
    if (is_own && (!own || *parsed < *log::parse_level(*own))) own = level;
    if (!is_own && equals == std::string::npos) general = level;
  }
  return own ? own : general;
}

}  // namespace

Result<Configuration> Configuration::of(OptionValues options) {
  Configuration made{.options = std::move(options)};
  SW_TRY(define_options(made.settings).apply(made.options));
  return made;
}

Result<Configuration> Configuration::load(const OptionValues& given, std::string_view usual_file) {
  const auto named = last_value(given, "config");
  const std::string file = named.value_or(std::string(usual_file));
  if (file.empty()) return of(given);
  const auto text = read_small_file(file);
  if (!named && text.failed_with(Errc::kNotFound)) return of(given);
  if (!text) return fail(Errc::kInvalid, "{}; name a config file of KEY=value lines", text.error().message);
  return parse(given, *text, file);
}

Result<Configuration> Configuration::parse(const OptionValues& given, std::string_view text,
                                           std::string_view file_name) {
  // Each of its lines would only be warned of, and the mount would start without its settings.
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
    return fail(Errc::kInvalid, "{} is in UTF-16; convert it with `iconv -f UTF-16 -t UTF-8`", file_name);
  }
  OptionValues inherited;
  OptionValues keys;
  std::vector<std::string> warnings;
  for (const auto& [key, parsed, place] : parse_config(text, file_name)) {
    const OptionTable::Spec* const spec = known_options().find(key);
    if (!parsed && spec == nullptr) {
      if (warnings.size() < kMaxWarnings) warnings.push_back(parsed.error().message);
      continue;
    }
    SW_ASSIGN(const std::string value, parsed);
    const std::string origin = fmt::format("{}: {}", place, key);
    if (as_key(key) == "RUST_LOG") {
      if (const auto level = level_in_rust_log(value)) {
        inherited = {{"log-level", *level, origin}};
      } else if (!value.empty()) {
        warnings.push_back(fmt::format("{} names no level, and is ignored; write RUST_LOG=debug", origin));
      }
    } else if (spec == nullptr) {
      if (warnings.size() >= kMaxWarnings) continue;
      const auto meant = known_options().suggest(key, {"rust-log"});
      warnings.push_back(
          fmt::format("{}: unknown key {} is ignored; {}", place, key,
                      meant ? fmt::format("did you mean {}?", as_key(*meant)) : "sw-rdma-kd --help lists the options"));
    } else if (spec->name == "config" || spec->name == "unit") {
      warnings.push_back(fmt::format("{} is ignored, since it chooses this file; give --{}", origin, spec->name));
    } else if (!value.empty()) {
      keys.push_back({spec->name, value, origin});
    }
  }
  SW_ASSIGN(Configuration made, of(overlay(overlay(inherited, keys), given)));
  made.warnings = std::move(warnings);
  return made;
}

const OptionTable& known_options() {
  static Settings unused;
  static const OptionTable table = define_options(unused);
  return table;
}

Result<Settings> served_tree(const OptionValues& options) {
  OptionValues tree = options;
  std::erase_if(tree, [](const OptionValue& option) { return option.name != "filer" && option.name != "root"; });
  SW_ASSIGN(Configuration parsed, Configuration::of(std::move(tree)));
  if (parsed.settings.filers.empty()) return fail(Errc::kCorrupt, "the record names no filer");
  return std::move(parsed.settings);
}

bool share_a_filer(const Settings& one, const Settings& other) {
  const auto address = [](const FilerAddress& filer) { return lowercase(filer.grpc.str()); };
  return std::ranges::find_first_of(one.filers, other.filers, {}, address, address) != one.filers.end();
}

std::string describe_tree(const Settings& settings) {
  std::string text;
  for (const FilerAddress& filer : settings.filers) text += (text.empty() ? "" : ",") + filer.grpc.str();
  return settings.vfs.root.is_root() ? text : fmt::format("{}:{}", text, settings.vfs.root);
}

}  // namespace sw
