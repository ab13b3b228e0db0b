#include "daemon/transport/rdma/late_reader.h"

#include <doctest/doctest.h>

#include "tests/unit/rdma/fakes.h"

namespace sw {
namespace {

class WillingReader final : public DirectReader {
 public:
  Status read(const DirectRead& /*request*/, Buffer& /*destination*/) override { return {}; }
  Status connect(const HostPort& /*server*/) override { return {}; }
};

TEST_CASE("reads have a device looked for now and then, until there is one") {
  fake::Clock clock;
  std::atomic<int> tries = 0;
  LateReader reader(
      [&]() -> Result<std::unique_ptr<DirectReader>> {
        if (++tries < 3) return Error{Errc::kUnavailable, "none"};
        return std::make_unique<WillingReader>();
      },
      clock);
  Buffer buffer;
  const auto read = [&] { return reader.read({.server = fake::kServer}, buffer); };

  CHECK(read().error().message == "no RDMA device");
  CHECK(tries == 0);
  int pauses = 0;
  CHECK(fake::eventually([&] {
    clock.advance(LateReader::kBetweenTries / 2);
    ++pauses;
    return read().ok();
  }));
  CHECK(pauses >= 6);
  clock.advance(LateReader::kBetweenTries);
  CHECK(read());
  CHECK(tries == 3);
}

}  // namespace
}  // namespace sw
