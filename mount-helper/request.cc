#include "mount-helper/request.h"

#include <algorithm>
#include <array>

#include "common/base/parse.h"
#include "daemon/settings/configuration.h"

namespace sw::helper {
namespace {

// The mount table shows these, so they come back with a remount, and in lines that were copied from it.
constexpr std::array<std::string_view, 4> kAlwaysSo = {"default_permissions", "user_id", "group_id", "seclabel"};

constexpr std::array<std::string_view, 3> kSetByHelper = {"mount", "unit", "device-fd"};

// "HOST:PORT[,HOST:PORT...][:/DIRECTORY]". A word with no port, such as "none", names no filer.
Result<OptionValues> parse_source(std::string_view source, bool has_filer_option) {
  const auto slash = source.find("://") == std::string_view::npos ? source.find('/') : std::string_view::npos;
  std::string_view filers = source.substr(0, slash);
  OptionValues named;
  if (slash != std::string_view::npos) {
    named.push_back({"root", std::string(source.substr(slash)), "the source"});
    if (filers.ends_with(':')) filers.remove_suffix(1);
  }
  const bool is_label = lowercase(filers) == "none" || (has_filer_option && filers.find(':') == std::string_view::npos);
  if (!is_label) named.push_back({"filer", std::string(filers), "the source"});
  SW_TRY(Configuration::of(named));
  return named;
}

Status check_agreement(const OptionValues& source, const OptionValues& options) {
  SW_ASSIGN(const Configuration first, Configuration::of(source));
  SW_ASSIGN(const Configuration second, Configuration::of(options));
  const auto in_both = [&](std::string_view name) { return last_value(source, name) && last_value(options, name); };
  if (in_both("filer") && !share_a_filer(first.settings, second.settings)) {
    return fail(Errc::kInvalid, "the source and filer= name different filers; drop filer=, or use the source none");
  }
  if (in_both("root") && first.settings.vfs.root != second.settings.vfs.root) {
    return fail(Errc::kInvalid, "the source and root= name different directories; drop one");
  }
  return {};
}

Error unknown_option(std::string_view name) {
  // What follows the comma in filer=A,B or map-uid=1:2,3:4.
  if (name.find(':') != std::string_view::npos) {
    return fail(Errc::kInvalid, "unknown option '{}'; for a list, repeat the key, as in filer=A,filer=B", name);
  }
  const auto meant = known_options().suggest(name, {"ro", "rw", "nosuid", "nodev", "noexec", "noatime", "relatime",
                                                    "sync", "remount", "defaults", "_netdev", "nofail", "noauto"});
  if (meant) return fail(Errc::kInvalid, "unknown option '{}'; did you mean '{}'?", name, *meant);
  return fail(Errc::kInvalid, "unknown option '{}'; sw-rdma-kd --help lists them all", name);
}

}  // namespace

Result<Request> Request::parse(std::string_view source, std::string_view options, bool sloppy) {
  SW_ASSIGN(const auto sorted, host::MountOptions::parse(options));
  Request request{.remount = sorted.remount, .flags = sorted.flags, .user_space = sorted.user_space};
  for (const auto& [name, value] : sorted.specific) {
    if (std::ranges::count(kAlwaysSo, name) != 0) continue;
    if (!value && lowercase(name) == "hard") {  // as NFS spells it
      request.given.push_back({"retry-time", "hard", "option hard"});
      continue;
    }
    const OptionTable::Spec* const spec = known_options().find(name);
    if (spec == nullptr) {
      if (!sloppy) return unknown_option(name);
      request.warnings.push_back("ignoring " + unknown_option(name).message);
    } else if (std::ranges::count(kSetByHelper, spec->name) != 0) {
      return fail(Errc::kInvalid, "the mount helper sets '{}' itself; drop that option", spec->name);
    } else if (!value && !spec->value_name.empty()) {
      return fail(Errc::kInvalid, "option '{0}' needs a value; write {0}={1}", spec->name, spec->value_name);
    } else {
      request.given.push_back({spec->name, value.value_or("true"), "option " + spec->name});
    }
  }
  if (request.remount) return request;  // its source is only what the table shows
  SW_ASSIGN(const OptionValues named, parse_source(trim(source), last_value(request.given, "filer").has_value()));
  SW_TRY(check_agreement(named, request.given));
  request.given = overlay(named, request.given);
  return request;
}

}  // namespace sw::helper
