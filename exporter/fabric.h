// What the exporter needs from RDMA. VerbsFabric implements it; tests can too.
#pragma once

#include <cstddef>
#include <memory>

#include "common/base/bytes.h"
#include "common/base/host_port.h"
#include "common/base/result.h"
#include "common/rdma/remote.h"
#include "exporter/read_only_file.h"

namespace sw::exporter {

using rdma::ClientId;

// Bytes that peers can READ. Destroying it revokes the key and unpins them.
class Exposure {
 public:
  virtual ~Exposure() = default;
  virtual rdma::RemoteRange remote() const = 0;
};

// A bound listener and the device behind it. Safe from any thread.
class Fabric {
 public:
  virtual ~Fabric() = default;

  // Numeric; where clients connect.
  virtual HostPort endpoint() const = 0;

  // Whether an exposure costs a copy of its bytes.
  virtual bool copies() const = 0;

  // How many exposures can exist at once.
  virtual std::size_t max_exposures() const = 0;

  // Opens exactly `range` of the file, for reading. An error is a refusal. The result may outlive the file, and must
  // not outlive the fabric. Loading a long range ends early if the thread is interrupted.
  virtual Result<std::unique_ptr<Exposure>> expose(const ReadOnlyFile& file, ByteRange range) = 0;

  // The same without loading or pinning anything, on a device that pages on demand.
  virtual bool pages_on_demand() const = 0;
  virtual Result<std::unique_ptr<Exposure>> expose_unpinned(const ReadOnlyFile& file, ByteRange range) = 0;
};

}  // namespace sw::exporter
