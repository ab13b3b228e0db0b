#include "daemon/host/units.h"

#include <algorithm>

#include "common/base/escape.h"
#include "common/base/hash.h"

namespace sw::host {
namespace {

constexpr std::string_view kModulePrefix = "seaweed-vfs@";
constexpr std::string_view kFusePrefix = "seaweed-vfs-fuse@";
constexpr std::string_view kSuffix = ".service";

// Units and files both have names of up to 255 bytes, and these get prefixes and suffixes.
constexpr std::size_t kMaxInstanceLength = 200;
constexpr std::size_t kMaxNameLength = 240;

std::string unit_name(std::string_view prefix, std::string instance) {
  if (instance.size() > kMaxInstanceLength) {
    const std::string hash = fmt::format(":{:016x}", stable_hash(instance));
    instance.resize(kMaxInstanceLength - hash.size());
    const auto cut_escape = instance.find('\\', instance.size() - 3);
    instance = instance.substr(0, cut_escape) + hash;
  }
  return fmt::format("{}{}{}", prefix, instance, kSuffix);
}

}  // namespace

Result<Unit> Unit::parse(std::string_view name) {
  if (name.empty() || name.size() > kMaxNameLength || hex_escape(name, ":-_.\\@") != name) {
    return fail(Errc::kInvalid, "'{}' is not the name of a unit; give one such as seaweed-vfs.service", name);
  }
  return Unit(std::string(name));
}

Unit Unit::for_module(const HostPort& filer) {
  return Unit(unit_name(kModulePrefix, hex_escape(filer.str(), ":-_.")));
}

// As `systemd-escape --path` does, but for the colon, which is kept for the ordinal.
Unit Unit::for_fuse(const std::filesystem::path& mount_point, int ordinal) {
  std::string instance = hex_escape(mount_point.relative_path().string(), "/_.");
  std::ranges::replace(instance, '/', '-');
  if (instance.empty()) instance = "-";
  if (ordinal > 1) instance += fmt::format(":{}", ordinal);
  return Unit(unit_name(kFusePrefix, instance));
}

std::optional<std::string> Unit::filer() const {
  if (!name_.starts_with(kModulePrefix) || !name_.ends_with(kSuffix)) return std::nullopt;
  return hex_unescape(name_.substr(kModulePrefix.size(), name_.size() - kModulePrefix.size() - kSuffix.size()));
}

bool Unit::is_fuse() const {
  return name_.starts_with(kFusePrefix);
}

std::filesystem::path Unit::options_file() const {
  return fmt::format("{}/{}.options", kUnitsDir, name_);
}

std::filesystem::path Unit::record_file() const {
  return fmt::format("{}/{}.record", kUnitsDir, name_);
}

// A socket's path may have only 107 bytes.
std::filesystem::path Unit::socket_file() const {
  return fmt::format("{}/{:016x}.socket", kUnitsDir, stable_hash(name_));
}

std::filesystem::path Unit::log_file_name() const {
  return std::filesystem::path(name_).replace_extension(".log");
}

}  // namespace sw::host
