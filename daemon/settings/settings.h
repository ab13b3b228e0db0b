#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "client/options.h"
#include "common/base/log.h"
#include "common/base/options.h"
#include "common/seaweed/server_address.h"
#include "common/telemetry/views/options.h"
#include "daemon/frontend/kind.h"
#include "daemon/host/mount_flags.h"
#include "daemon/vfs/types.h"

namespace sw {

// How long the mount helper, and a daemon that is a unit, wait for the filer unless told otherwise.
inline constexpr Duration kDefaultMountTimeout = std::chrono::seconds(60);

// The module gives up on a request after 30 s, and does not tell the daemon.
inline constexpr Duration kMaxModuleRetry = std::chrono::seconds(20);

inline constexpr std::uint64_t kDefaultCacheSize = 10 * kGiB;

// Everything that a user can tell the daemon.
struct Settings {
  std::vector<FilerAddress> filers;
  std::string mount_point;  // empty to serve the module
  FrontendKind frontend{};
  std::optional<Duration> mount_timeout;
  host::MountFlags mount_flags;
  std::string fsname;
  std::string config_file;
  std::string security_file;
  std::string unit;
  std::string state_dir;
  std::optional<int> device_fd;
  bool io_uring = false;
  log::Level log_level{};
  std::uint64_t memory_budget = 0;
  std::string cache_dir;
  std::optional<std::uint64_t> cache_size;
  bool allow_other = false;
  std::uint64_t chunk_size = 0;
  bool fsync_uploads = false;
  bool check_ranges = true;
  VolumeAccess volume_access{};
  Placement placement;
  Owners owners;
  VfsOptions vfs;
  RdmaMode rdma_mode{};
  RdmaReaderOptions rdma;
  telemetry::Options ops;

  // The parts of the budget: nodes with their chunk lists and listings; data on its way to readers; data from writers;
  // and needles being decoded or encrypted.
  std::uint64_t metadata_bytes() const;
  std::uint64_t block_sums_bytes() const { return check_ranges ? metadata_bytes() / 16 : 0; }  // a part of those
  std::uint64_t manifest_cache_bytes() const { return metadata_bytes() / 16; }                 // likewise
  std::uint64_t read_pool_bytes() const { return 3 * scratch_pool_bytes(); }
  std::uint64_t write_pool_bytes() const { return 3 * scratch_pool_bytes() - disk_cache_pool_bytes(); }
  std::uint64_t scratch_pool_bytes() const { return (memory_budget - metadata_bytes()) / 7; }
  std::uint64_t disk_cache_pool_bytes() const { return caches_on_disk() ? scratch_pool_bytes() : 0; }

  ClientOptions client_options() const;

  // A daemon serves the module unless it is given a mount point.
  FrontendKind frontend_to_serve() const { return mount_point.empty() ? FrontendKind::kModule : FrontendKind::kFuse; }

  bool enforces_acls() const { return vfs.acls && vfs.xattrs && frontend_to_serve() == FrontendKind::kFuse; }
  bool caches_on_disk() const { return !cache_dir.empty() && cache_size != 0U; }

  // What no single option can tell.
  Status check() const;
};

// Sets the defaults, and returns the table that fills in the rest.
OptionTable define_options(Settings& settings);

}  // namespace sw
