#include "common/rdma/region.h"

#include <unistd.h>

#include <cerrno>
#include <utility>

#include "common/base/log.h"
#include "common/base/parse.h"
#include "common/base/random.h"
#include "common/rdma/verbs.h"

namespace sw::rdma {
namespace {

// The kernel wants the offset within a page kept. The top two bits stay clear, so that no range wraps.
std::uint64_t random_base_for(const void* start) {
  static const auto page_mask = static_cast<std::uint64_t>(::sysconf(_SC_PAGESIZE)) - 1;
  return ((random_u64() >> 2) & ~page_mask) | (reinterpret_cast<std::uintptr_t>(start) & page_mask);
}

Result<ibv_mr*> register_memory(const Device& device, Bytes bytes, std::uint64_t base, unsigned access) {
  // Relaxed ordering is a hint that drivers without it ignore. It leaves the meaning of a completion unchanged.
  ibv_mr* registration = ibv_reg_mr_iova2(device.domain(), const_cast<std::byte*>(bytes.data()), bytes.size(), base,
                                          access | IBV_ACCESS_RELAXED_ORDERING);
  if (registration != nullptr) return registration;
  const int failure = errno;
  const std::string what = fmt::format("can't register {} with {}", format_size(bytes.size()), device.name());
  if (failure == EFAULT || failure == EOPNOTSUPP) return system_error(what, failure, Errc::kUnsupported);
  return pinning_error(what, failure);
}

}  // namespace

Result<Region> Region::expose(std::shared_ptr<Device> device, Bytes bytes, Paging paging) {
  const std::uint64_t base = random_base_for(bytes.data());
  const unsigned access = IBV_ACCESS_REMOTE_READ | (paging == Paging::kOnDemand ? IBV_ACCESS_ON_DEMAND : 0);
  SW_ASSIGN(ibv_mr* const registration, register_memory(*device, bytes, base, access));
  return Region(std::move(device), registration, base);
}

Result<Region> Region::for_read_buffer(std::shared_ptr<Device> device, MutableBytes bytes) {
  const auto base = reinterpret_cast<std::uintptr_t>(bytes.data());
  SW_ASSIGN(ibv_mr* const registration, register_memory(*device, bytes, base, IBV_ACCESS_LOCAL_WRITE));
  return Region(std::move(device), registration, base);
}

Region::Region(std::shared_ptr<Device> device, ibv_mr* registration, std::uint64_t base)
    : device_(std::move(device)), registration_(registration), base_(base) {}

Region::Region(Region&& other) noexcept
    : device_(std::move(other.device_)),
      registration_(std::exchange(other.registration_, nullptr)),
      base_(other.base_) {}

Region::~Region() {
  if (registration_ == nullptr) return;
  if (const int failure = ibv_dereg_mr(registration_); failure != 0) {
    log::warning("{}", system_error("can't deregister memory from " + device_->name(), failure).message);
  }
}

RemoteRange Region::remote() const {
  return {base_, registration_->rkey, registration_->length};
}

std::uint32_t Region::local_key() const {
  return registration_->lkey;
}

}  // namespace sw::rdma
