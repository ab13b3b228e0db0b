// All that a Client can be told. Nothing here opens a socket or a device.
#pragma once

#include <filesystem>
#include <vector>

#include "client/chunks/needle_route.h"
#include "client/chunks/rdma/reader_options.h"
#include "client/meta/filer.h"

namespace sw {

enum class RdmaMode { kAuto, kOff, kRequire };

struct ClientOptions {
  // Each is an upper limit, and pages count only once they are used.
  struct Memory {
    std::uint64_t read_pool = 96 * kMiB;  // data on its way to readers; registered with each RDMA device
    std::uint64_t write_pool = 96 * kMiB;
    std::uint64_t scratch_pool = 32 * kMiB;  // needles being decoded or encrypted
    std::uint64_t disk_cache_pool = 32 * kMiB;
    std::uint64_t block_sums = 16 * kMiB;
    std::uint64_t manifests = 16 * kMiB;
    std::uint64_t chunk_list = 256 * kMiB;  // the members of one file's manifests
  };

  struct DiskCache {
    std::filesystem::path directory;
    std::uint64_t size = 0;             // 0 for no cache
    std::filesystem::path mount_point;  // canonical; the directory can't be inside it
  };

  std::vector<FilerAddress> filers;
  Duration retry_time = std::chrono::seconds(60);
  Placement placement;
  Owners owners;
  VolumeAccess volume_access{};
  RdmaMode rdma_mode{};
  RdmaReaderOptions rdma;
  std::uint64_t chunk_size = 4 * kMiB;
  bool fsync_uploads = false;
  bool check_ranges = true;
  Memory memory;
  DiskCache disk_cache;

  // Why RDMA is ruled out, or null.
  const char* rdma_veto(const Security& security) const {
    if (rdma_mode == RdmaMode::kOff) return "--rdma=off";
    if (volume_access == VolumeAccess::kFilerProxy) return "--volume-access=filer-proxy";
    return rdma.fabric.may_carry(security.encrypts_volume_traffic) ? nullptr : rdma::kUntrustedFabric;
  }
};

}  // namespace sw
