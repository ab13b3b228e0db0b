#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/clock.h"
#include "common/base/host_port.h"
#include "common/base/result.h"
#include "daemon/filer/entry.h"
#include "daemon/filer/path.h"

namespace sw {

struct FilerSettings {
  std::string version;
  std::vector<HostPort> masters;  // HTTP addresses
};

struct DirectoryPage {
  std::vector<Entry> entries;  // in name order
  bool more = false;
};

struct VolumeLocation {
  HostPort address;  // the volume server's HTTP address
};

struct Capacity {
  std::uint64_t total_bytes = 0;
  std::uint64_t used_bytes = 0;
  std::uint64_t needles = 0;
};

// The one thing that reading data needs of the filer.
class VolumeLocator {
 public:
  virtual ~VolumeLocator() = default;

  // One attempt, without waiting. A volume that no server holds just now is kUnavailable.
  virtual Result<std::vector<VolumeLocation>> locate(VolumeId volume) = 0;
};

// The filer, safe from any thread. Calls wait for a filer that is away, up to the retry time and unless interrupted,
// and then say kUnavailable. kNotFound is only ever the filer's own word.
class Filer : public VolumeLocator {
 public:
  virtual const FilerSettings& settings() const = 0;
  virtual Result<Entry> lookup(const FilerPath& path) = 0;

  // The entries that follow the name `after`. A missing folder looks empty.
  virtual Result<DirectoryPage> list(const FilerPath& directory, std::string_view after) = 0;

  // Has a remote-only file copied into the cluster.
  virtual Result<Entry> fetch_remote(const FilerPath& path) = 0;

  virtual Result<Capacity> capacity() = 0;
};

// Makes one attempt, of a few seconds at most. kUnsupported means a gRPC server that is not a filer.
Result<std::unique_ptr<Filer>> connect_filer(const HostPort& grpc_address, Duration retry_time, const Clock& clock);

}  // namespace sw
