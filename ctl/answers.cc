#include "ctl/answers.h"

#include <vector>

#include "ctl/text.h"

namespace sw::ctl {

const Json& part_at(const Json& value, const std::string& pointer) {
  static const Json kNothing;
  const Json::json_pointer place(pointer);
  return value.contains(place) ? value[place] : kNothing;
}

double number_at(const Json& value, const std::string& pointer) {
  const Json& part = part_at(value, pointer);
  return part.is_number() ? part.get<double>() : 0;
}

std::string text_at(const Json& value, const std::string& pointer) {
  const Json& part = part_at(value, pointer);
  return part.is_string() ? part.get<std::string>() : "";
}

double latency_of(const Json& totals, double fraction) {
  const Json& histogram = part_at(totals, "/latency_histogram");
  return histogram.is_array() ? percentile(histogram.get<std::vector<std::uint64_t>>(), fraction) : 0;
}

Error unintelligible(const std::exception& problem) {
  return fail(Errc::kIo, "cannot make sense of an answer: {}; use the sw-rdma-ctl of the daemon's release",
              problem.what());
}

}  // namespace sw::ctl
