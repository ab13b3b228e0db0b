#include <doctest/doctest.h>

#include "common/telemetry/views/metrics.h"
#include "ctl/text.h"

namespace sw::telemetry {
namespace {

TEST_CASE("growth takes an earlier state away, and keeps what is new and what is no count") {
  const Json before = Json::parse(R"({"a": {"n": 2, "h": [1, 1], "last_activity_ns": 5}})");
  const Json now = Json::parse(R"({"a": {"n": 7, "h": [1, 4], "last_activity_ns": 9}, "b": 3})");
  CHECK(growth(now, before) == Json::parse(R"({"a": {"n": 5, "h": [0, 3], "last_activity_ns": 9}, "b": 3})"));
}

TEST_CASE("a label's text can't end it") {
  const Json status = {{"counts", {{"a\"} 1\n\\", 2}}}};
  CHECK(render_metrics("x_", {{"n_total", "counts/{why}", "Help."}}, status)
            .ends_with("x_n_total{why=\"a\\\"} 1\\n\\\\\"} 2\n"));
}

TEST_CASE("percentiles lie inside their buckets") {
  const std::array<std::uint64_t, kLatencyBuckets> histogram{0, 90, 0, 10};
  CHECK(ctl::percentile(histogram, 0.45) == doctest::Approx(17'500));
  CHECK(ctl::percentile(histogram, 0.99) == doctest::Approx(95'000));
  CHECK(ctl::percentile({}, 0.5) == 0);
}

TEST_CASE("a share is not rounded to all or nothing") {
  CHECK(ctl::as_share(1, 1e9) == "0.1%");
  CHECK(ctl::as_share(1e9 - 1, 1e9) == "99.9%");
  CHECK(ctl::as_share(0, 0) == "-");
}

TEST_CASE("no control character reaches the terminal") {
  CHECK(ctl::line("\033[2J\xc2\x9bm \xc2\xb5") == "\\x1b[2J\\u009bm \xc2\xb5\n");
}

}  // namespace
}  // namespace sw::telemetry
