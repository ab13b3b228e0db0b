#include "daemon/vfs/transfer.h"

#include <doctest/doctest.h>

namespace sw {
namespace {

TEST_CASE("a success makes up only for the failures at its own offsets") {
  Transfer transfer(telemetry::Action::kRead, FilerPath(), Instant());
  transfer.failed(0, {Errc::kCorrupt, "damaged"});
  transfer.failed(4096, {Errc::kInterrupted, "interrupted"});
  CHECK(transfer.record(Instant()).error == "damaged");
  transfer.succeeded({4096, 4096}, Instant());
  CHECK(transfer.record(Instant()).outcome == telemetry::Outcome::kFailed);
  transfer.succeeded({0, 4096}, Instant());
  CHECK(transfer.record(Instant()).outcome == telemetry::Outcome::kSuccess);
}

TEST_CASE("a transfer with too many failures to remember stays failed") {
  Transfer transfer(telemetry::Action::kRead, FilerPath(), Instant());
  for (std::uint64_t offset = 0; offset < 1000; ++offset) transfer.failed(offset, {Errc::kUnavailable, "silent"});
  transfer.succeeded({0, 1000}, Instant());
  CHECK(transfer.record(Instant()).outcome == telemetry::Outcome::kExpired);
}

}  // namespace
}  // namespace sw
