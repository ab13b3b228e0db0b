#pragma once

#include <cstdint>
#include <memory>

#include "common/base/bytes.h"
#include "common/base/result.h"
#include "common/rdma/device.h"
#include "common/rdma/remote.h"

struct ibv_mr;

namespace sw::rdma {

// kOnDemand is only for a device whose limits offer it.
enum class Paging { kPinned, kOnDemand };

// Memory registered with a device until the region is destroyed. The memory must outlive the region.
// Errors: kUnsupported if the kernel won't pin this kind of mapping (a read-only shared one before Linux 6.2, or pages
// past the end of a file), kNoSpace if memlock or the device has no room, else kIo.
class Region {
 public:
  // Lets every peer connected to `device` READ exactly `bytes`, which is not empty, at a random address. Once the
  // region is destroyed its key fails.
  static Result<Region> expose(std::shared_ptr<Device> device, Bytes bytes, Paging paging = Paging::kPinned);

  // Lets this process's own READs land in `bytes`. No peer gets any access.
  static Result<Region> for_read_buffer(std::shared_ptr<Device> device, MutableBytes bytes);

  Region(Region&& other) noexcept;
  Region& operator=(Region&&) = delete;
  ~Region();

  // Of an exposed region.
  RemoteRange remote() const;

  // Of a region that READs write to.
  std::uint32_t local_key() const;

 private:
  Region(std::shared_ptr<Device> device, ibv_mr* registration, std::uint64_t base);

  std::shared_ptr<Device> device_;
  ibv_mr* registration_;
  std::uint64_t base_;
};

}  // namespace sw::rdma
