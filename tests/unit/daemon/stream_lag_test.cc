#include "client/meta/stream_lag.h"

#include <doctest/doctest.h>

#include "tests/unit/timing.h"

namespace sw {
namespace {

using namespace std::chrono_literals;

struct LagRig {
  LagRig() { REQUIRE(lag.calibrate()); }

  WallTime filer_time() const { return WallTime(1000h) + clock.now().time_since_epoch() + step; }

  FakeClock clock;
  Duration step{};
  int readings = 0;
  StreamLag lag{[this]() -> Result<WallTime> { return ++readings, filer_time(); }, clock};
};

TEST_CASE_FIXTURE(LagRig, "timely messages cost no question, and late ones one a second") {
  for (int message = 0; message < 100; ++message) {
    clock.advance(100ms);
    CHECK(*lag.is_on_time(filer_time() - 900ms));
  }
  CHECK(readings == 1);
  for (int message = 0; message < 100; ++message) {
    clock.advance(100ms);
    CHECK(!*lag.is_on_time(filer_time() - 1100ms));
  }
  CHECK(readings == 11);
}

TEST_CASE_FIXTURE(LagRig, "a filer's clock that has gone ahead hides no lateness") {
  clock.advance(5s);
  step = 1h;
  CHECK(!*lag.is_on_time(filer_time() - 1min));
  CHECK(*lag.is_on_time(filer_time()));
}

TEST_CASE_FIXTURE(LagRig, "one that has gone back is reported once, and then believed") {
  clock.advance(5s);
  step = -2s;
  CHECK(lag.is_on_time(filer_time()).failed_with(Errc::kStale));
  CHECK(*lag.is_on_time(filer_time()));
}

}  // namespace
}  // namespace sw
