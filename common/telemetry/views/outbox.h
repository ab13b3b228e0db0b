#pragma once

#include <array>
#include <atomic>
#include <list>
#include <memory>

#include "common/telemetry/views/json.h"
#include "common/telemetry/views/options.h"
#include "common/telemetry/views/record_formats.h"
#include "common/telemetry/views/sink.h"

namespace sw::telemetry {

// Counts records, and passes each on to the sinks that the options name. Safe from any thread, except that only its
// owner may shorten the drain timeout.
class Outbox final : public Recorder {
 public:
  static constexpr Duration kDefaultDrainTimeout = std::chrono::seconds(10);

  // Fails if the access log does not open; with `best_effort`, that is logged, and the next reopening may cure it.
  static Result<std::unique_ptr<Outbox>> open(const Options& options, std::string daemon, bool best_effort = false);

  // Delivers what is left, for up to the drain timeout.
  ~Outbox() override;
  void shorten_drain_timeout(Duration time) { drain_timeout_ = time; }

  void record(const TransferRecord& transfer) override;
  void record(const CommitRecord& commit) override;

  // After a rotation. A failure is logged, and the old file stays in use.
  void reopen_access_log();

  // Adds "transfers" and "sinks".
  void add_totals(Json& totals) const;

 private:
  class LogFile;

  explicit Outbox(Origin origin);
  Status add_sinks(const Options& options, bool best_effort);

  const Origin origin_;
  Duration drain_timeout_ = kDefaultDrainTimeout;
  std::array<std::array<Counter, kOutcomeNames.size()>, kActionNames.size()> transfers_;
  std::unique_ptr<LogFile> access_log_;

  std::list<Sink> sinks_;
  std::vector<Sink*> for_lines_;
  std::vector<std::pair<Sink*, StatsdDialect>> for_statsd_;
  Sink* for_events_ = nullptr;
};

}  // namespace sw::telemetry
