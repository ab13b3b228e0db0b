#include "exporter/verbs_fabric.h"

#include <algorithm>
#include <functional>

#include "common/base/interrupt.h"
#include "common/base/mapping.h"
#include "common/rdma/region.h"
#include "exporter/refusal.h"

namespace sw::exporter {
namespace {

// Each exposure is a mapping, and Linux allows a process 65,530 of those by default.
constexpr std::uint64_t kMaxMappings = 50'000;

// A registration can't be interrupted, so a longer range is brought into memory beforehand, this much at a time.
constexpr std::uint64_t kLoadedAtOnce = 16 * kMiB;

class MappedRegion final : public Exposure {
 public:
  MappedRegion(Mapping mapping, rdma::Region region) : mapping_(std::move(mapping)), region_(std::move(region)) {}
  rdma::RemoteRange remote() const override { return region_.remote(); }

 private:
  Mapping mapping_;
  rdma::Region region_;
};

using ExposureResult = Result<std::unique_ptr<Exposure>>;

Status load_in_steps(std::uint64_t length, const std::function<Status(ByteRange)>& load) {
  for (std::uint64_t at = 0; at < length; at += kLoadedAtOnce) {
    if (current_interrupt().stop_requested()) return interrupted_error();
    SW_TRY(load({at, std::min(kLoadedAtOnce, length - at)}));
  }
  return {};
}

ExposureResult expose_mapping(const std::shared_ptr<rdma::Device>& device, Mapping mapping,
                              rdma::Paging paging = rdma::Paging::kPinned) {
  SW_ASSIGN(auto region, rdma::Region::expose(device, mapping.bytes(), paging));
  return std::make_unique<MappedRegion>(std::move(mapping), std::move(region));
}

ExposureResult expose_in_place(const std::shared_ptr<rdma::Device>& device, const ReadOnlyFile& file, ByteRange range) {
  // Else the pages of a cold range would be faulted in a few at a time.
  file.prefetch(range);
  SW_ASSIGN(auto mapping, Mapping::of_file(file.fd(), range));
  if (range.length > kLoadedAtOnce) {
    SW_TRY(load_in_steps(range.length, [&](ByteRange step) {
      mapping.populate(step);
      return Status();
    }));
  }
  return expose_mapping(device, std::move(mapping));
}

ExposureResult expose_copy(const std::shared_ptr<rdma::Device>& device, const ReadOnlyFile& file, ByteRange range) {
  SW_ASSIGN(auto mapping, Mapping::anonymous(range.length));
  SW_TRY(load_in_steps(range.length, [&](ByteRange step) {
    mapping.populate(step);
    return file.read(range.offset + step.offset, mapping.bytes().subspan(step.offset, step.length));
  }));
  return expose_mapping(device, std::move(mapping));
}

// Tries the one file that is sure to exist.
bool kernel_needs_copies(const std::shared_ptr<rdma::Device>& device) {
  const auto program = ReadOnlyFile::open("/proc/self/exe");
  return program && expose_in_place(device, *program, {0, 1}).failed_with(Errc::kUnsupported);
}

}  // namespace

VerbsFabric::VerbsFabric(const rdma::Listener& listener)
    : device_(listener.device()), endpoint_(listener.address()), copies_(kernel_needs_copies(device_)) {}

std::size_t VerbsFabric::max_exposures() const {
  return std::min(device_->limits().regions, kMaxMappings);
}

Result<std::unique_ptr<Exposure>> VerbsFabric::expose(const ReadOnlyFile& file, ByteRange range) {
  if (range.length > device_->limits().region_bytes) {
    return Error{refusal::kTooLarge, "larger than the device can register"};
  }
  if (!copies_) {
    // Some file systems can't have their pages pinned; and if the file was cut short, the copy will say so.
    if (auto exposure = expose_in_place(device_, file, range)) return exposure;
  }
  auto exposure = expose_copy(device_, file, range);
  if (exposure || exposure.failed_with(refusal::kCorrupt)) return exposure;
  return fail(refusal::kBusy, "busy: {}", exposure.error().message);
}

Result<std::unique_ptr<Exposure>> VerbsFabric::expose_unpinned(const ReadOnlyFile& file, ByteRange range) {
  SW_ASSIGN(auto mapping, Mapping::of_file(file.fd(), range));
  return expose_mapping(device_, std::move(mapping), rdma::Paging::kOnDemand);
}

}  // namespace sw::exporter
