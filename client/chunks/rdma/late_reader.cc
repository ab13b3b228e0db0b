#include "client/chunks/rdma/late_reader.h"

#include <utility>

#include "common/base/log.h"

namespace sw {
namespace {

Error no_device() {
  return {Errc::kUnsupported, "no RDMA device"};
}

}  // namespace

LateReader::LateReader(Make make, Duration between_tries)
    : tries_("rdma-look", between_tries, [this, make = std::move(make)] {
        if (owned_) return;
        owned_ = make();
        reader_ = owned_.get();
        if (owned_) log::info("an RDMA device has become usable");
      }) {}

Status LateReader::read(const DirectRead& request, Buffer& destination) {
  DirectReader* const reader = reader_;
  return reader != nullptr ? reader->read(request, destination) : no_device();
}

Status LateReader::connect(const HostPort& server) {
  DirectReader* const reader = reader_;
  return reader != nullptr ? reader->connect(server) : no_device();
}

std::size_t LateReader::servers_with_leases() const {
  const DirectReader* const reader = reader_;
  return reader != nullptr ? reader->servers_with_leases() : 0;
}

}  // namespace sw
