#include "client/chunks/rdma/late_reader.h"

#include <doctest/doctest.h>

#include "tests/unit/rdma/fakes.h"

namespace sw {
namespace {

class WillingReader final : public DirectReader {
 public:
  Status read(const DirectRead& /*request*/, Buffer& /*destination*/) override { return {}; }
  Status connect(const HostPort& /*server*/) override { return {}; }
};

TEST_CASE("reads are refused until a device has been found, and then the search ends") {
  std::atomic<bool> present = false;
  std::atomic<int> tries = 0;
  LateReader reader(
      [&]() -> std::unique_ptr<DirectReader> {
        ++tries;
        return present ? std::make_unique<WillingReader>() : nullptr;
      },
      fake::kBrief);
  Buffer buffer;
  const auto read = [&] { return reader.read({.server = fake::kServer}, buffer); };

  REQUIRE(eventually([&] { return tries > 2; }));
  CHECK(read().error().message == "no RDMA device");
  CHECK_FALSE(reader.connect(fake::kServer).ok());
  present = true;
  REQUIRE(eventually([&] { return read().ok(); }));
  CHECK(reader.connect(fake::kServer).ok());
  const int in_all = tries;
  std::this_thread::sleep_for(4 * fake::kBrief);
  CHECK(tries == in_all);
}

}  // namespace
}  // namespace sw
