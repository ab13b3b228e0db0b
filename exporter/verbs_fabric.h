#pragma once

#include <memory>

#include "common/rdma/listener.h"
#include "exporter/fabric.h"

namespace sw::exporter {

// Exposes file ranges on a listener's device: the page cache itself where the kernel allows it, else a private copy.
class VerbsFabric final : public Fabric {
 public:
  // Finds out which of the two this kernel needs.
  explicit VerbsFabric(const rdma::Listener& listener);

  bool copies() const override { return copies_; }
  HostPort endpoint() const override { return endpoint_; }
  std::size_t max_exposures() const override;
  Result<std::unique_ptr<Exposure>> expose(const ReadOnlyFile& file, ByteRange range) override;
  bool pages_on_demand() const override { return device_->limits().pages_on_demand; }
  Result<std::unique_ptr<Exposure>> expose_unpinned(const ReadOnlyFile& file, ByteRange range) override;

 private:
  const std::shared_ptr<rdma::Device> device_;
  const HostPort endpoint_;
  const bool copies_;
};

}  // namespace sw::exporter
