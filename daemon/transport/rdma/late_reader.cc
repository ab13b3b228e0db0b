#include "daemon/transport/rdma/late_reader.h"

#include <utility>

#include "common/base/interrupt.h"
#include "common/base/log.h"

namespace sw {

LateReader::LateReader(Make make, const Clock& clock)
    : make_(std::move(make)), clock_(clock), next_try_(clock.now() + kBetweenTries) {}

Status LateReader::read(const DirectRead& request, Buffer& destination) {
  if (DirectReader* reader = reader_) return reader->read(request, destination);
  return try_again_if_due();
}

Status LateReader::connect(const HostPort& server) {
  if (DirectReader* reader = reader_) return reader->connect(server);
  return try_again_if_due();
}

Error LateReader::try_again_if_due() {
  if (Instant due = next_try_; clock_.now() >= due && next_try_.compare_exchange_strong(due, Instant::max())) {
    background_.submit([this] {
      if (current_interrupt().stop_requested()) return;
      auto made = make_();
      if (!made) {
        next_try_ = clock_.now() + kBetweenTries;
        return;
      }
      log::info("an RDMA device has become usable");
      owned_ = *std::move(made);
      reader_ = owned_.get();
    });
  }
  return {Errc::kUnsupported, "no RDMA device"};
}

}  // namespace sw
