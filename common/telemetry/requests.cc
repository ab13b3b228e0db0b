#include "common/telemetry/requests.h"

#include <algorithm>

#include "common/seaweed/file_id.h"
#include "common/telemetry/trace.h"

namespace sw::telemetry {
namespace {

using std::chrono::steady_clock;

thread_local Request* being_served = nullptr;

constinit Spread<std::array<IoCounters, kOpNames.size()>, 16> by_op;

}  // namespace

Request::Request(const Asked& asked) : entry_(registry(), asked, steady_clock::now()) {
  being_served = this;
}

Request::~Request() {
  being_served = nullptr;
  const Asked& asked = entry_->first;
  const IoSample sample{.failed = !outcome_, .began = entry_->second, .ended = steady_clock::now()};
  by_op.local().at(raw(asked.op)).count(sample);
  if (!tracing()) return;
  trace({.operation = kOpNames.at(raw(asked.op)),
         .node = asked.node,
         .target = std::string(asked.name),
         .bytes = asked.bytes,
         .took = sample.ended - sample.began,
         .error = outcome_ ? "" : outcome_.error().message});
}

void Request::note_failure(const Error& failure) {
  if (being_served != nullptr) being_served->outcome_ = failure;
}

std::vector<Request::Pending> Request::oldest(std::size_t max) {
  std::vector<Pending> all;
  registry().for_each([&](const Listed& listed) {
    const auto& [asked, began] = listed;
    all.push_back({asked.op, asked.node, std::string(asked.name), began});
  });
  std::ranges::sort(all, {}, &Pending::began);
  all.resize(std::min(all.size(), max));
  return all;
}

Registry<Request::Listed>& Request::registry() {
  static Registry<Listed> only;
  return only;
}

IoTotals totals_of(Op op) {
  IoTotals totals;
  for (const auto& copy : by_op) copy.at(raw(op)).add_to(totals);
  return totals;
}

}  // namespace sw::telemetry
