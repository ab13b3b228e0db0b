#include "common/telemetry/views/metrics.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <limits>
#include <span>

#include "common/base/parse.h"

namespace sw::telemetry {
namespace {

using Labels = std::vector<prometheus::ClientMetric::Label>;

constexpr double kSecond = 1e9;

prometheus::ClientMetric::Histogram histogram_of(const Json& totals) {
  prometheus::ClientMetric::Histogram histogram{.sample_sum = totals.at("latency_ns").get<double>() / kSecond};
  for (std::size_t at = 0; at < kLatencyBuckets; ++at) {
    histogram.sample_count += totals.at("latency_histogram").at(at).get<std::uint64_t>();
    const double bound = at + 1 == kLatencyBuckets ? std::numeric_limits<double>::infinity()
                                                   : static_cast<double>(kLatencyBoundsInMicroseconds.at(at)) / 1e6;
    histogram.bucket.push_back({histogram.sample_count, bound});
  }
  return histogram;
}

void collect(const Json& value, std::span<const std::string> path, double unit, const Labels& labels,
             prometheus::MetricFamily& family) {
  if (path.empty()) {
    prometheus::ClientMetric& sample = family.metric.emplace_back();
    sample.label = labels;
    if (value.is_object()) {
      family.type = prometheus::MetricType::Histogram;
      sample.histogram = histogram_of(value);
    } else {
      sample.counter.value = sample.gauge.value = value.is_boolean() ? value.get<bool>() : value.get<double>() / unit;
    }
  } else if (const std::string& part = path.front(); part.starts_with('{')) {
    for (const auto& [key, inner] : value.items()) {
      Labels more = labels;
      more.push_back({part.substr(1, part.size() - 2), key});
      collect(inner, path.subspan(1), unit, more, family);
    }
  } else if (value.contains(part)) {
    collect(value[part], path.subspan(1), unit, labels, family);
  }
}

}  // namespace

std::vector<Metric> io_metrics(const std::string& prefix, const std::string& path, std::string_view what) {
  return {
      {prefix + "requested_bytes_total", path + "/bytes_requested", fmt::format("Bytes that {} asked for.", what)},
      {prefix + "transferred_bytes_total", path + "/bytes_transferred",
       fmt::format("Bytes that {} moved or were granted.", what)},
      {prefix + "operations_total", path + "/operations", fmt::format("All {}, with those that failed.", what)},
      {prefix + "errors_total", path + "/errors", fmt::format("The {} that failed.", what)},
      {prefix + "busy_seconds_total", path + "/latency_ns", fmt::format("The time that {} took, added up.", what)},
      {prefix + "queue_wait_seconds_total", path + "/queue_wait_ns",
       fmt::format("The time that {} waited for a thread, a buffer or room.", what)},
      {prefix + "last_activity_timestamp_seconds", path + "/last_activity_ns",
       fmt::format("When the last of the {} ended.", what)},
  };
}

std::string render_metrics(std::string_view prefix, const std::vector<Metric>& metrics, const Json& status) {
  std::vector<prometheus::MetricFamily> families;
  for (const auto& [name, path, help] : metrics) {
    const auto type = name.ends_with("_total") ? prometheus::MetricType::Counter : prometheus::MetricType::Gauge;
    prometheus::MetricFamily family{fmt::format("{}{}", prefix, name), help, type};
    collect(status, split_list(path, '/'), path.ends_with("_ns") ? kSecond : 1, {}, family);
    if (!family.metric.empty()) families.push_back(std::move(family));
  }
  return prometheus::TextSerializer().Serialize(families);
}

}  // namespace sw::telemetry
