// The names of the daemons that the mount helper starts, and the files that go with them. They are systemd's units
// where that runs, and only names where it does not.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "common/base/host_port.h"
#include "common/base/result.h"

namespace sw::host {

inline constexpr const char* kDefaultStateDir = "/run/seaweedfs-vfs";
inline constexpr const char* kUnitsDir = "/run/seaweedfs-vfs/units";

// Beside their logs, the only place on a disk where the module's units may write.
inline constexpr const char* kUnitsCacheDir = "/var/cache/seaweedfs-vfs";

class Unit {
 public:
  static Result<Unit> parse(std::string_view name);
  static Unit for_module(const HostPort& filer);

  // `ordinal` counts from 1, for when an earlier daemon of this mount point still serves open files.
  static Unit for_fuse(const std::filesystem::path& mount_point, int ordinal);

  // The address in seaweed-vfs@ADDRESS.service.
  std::optional<std::string> filer() const;

  bool is_fuse() const;

  const std::string& name() const { return name_; }
  std::filesystem::path options_file() const;
  std::filesystem::path record_file() const;
  std::filesystem::path socket_file() const;
  std::filesystem::path log_file_name() const;

 private:
  explicit Unit(std::string name) : name_(std::move(name)) {}

  std::string name_;
};

}  // namespace sw::host
