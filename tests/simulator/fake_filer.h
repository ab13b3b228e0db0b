#pragma once

#include <atomic>

#include "common/base/interrupt.h"
#include "common/base/log.h"
#include "common/base/retry.h"
#include "tests/simulator/fake_store.h"
#include "tests/simulator/network.h"

namespace sw::sim {

// One mount's client of a FakeStore, for its entries and for its needles. The references must outlive it.
class FakeFiler : public Filer, public HttpClient {
 public:
  FakeFiler(FakeStore& store, Network& network, Duration retry_time, std::string name)
      : store_(store), network_(network), retry_time_(retry_time), name_(std::move(name)) {}

  const FilerSettings& settings() const override { return settings_; }
  FilerCapabilities capabilities() const override { return store_.capabilities(); }
  std::int32_t store_signature() const override { return 1; }
  std::uint64_t outages() const override { return outages_; }
  bool places_alike(const FilerPath& /*directory*/) override { return true; }

  Result<std::unique_ptr<HttpResponse>> send(const HttpRequest& request) override;
  Result<std::vector<VolumeLocation>> locate(VolumeId volume) override;
  Result<std::vector<Assignment>> assign(const AssignRequest& wanted) override;
  Result<Entry> lookup(const FilerPath& path) override;
  std::function<Result<Entry>()> start_lookup(const FilerPath& path) override;
  Result<DirectoryPage> list(const FilerPath& directory, const ListQuery& query) override;
  Status fetch_remote(const FilerPath& path) override;
  Result<Capacity> capacity() override;
  Result<WallTime> time() override;
  Result<std::string> read_value(std::string_view key) override;
  Result<Entry> create(const FilerPath& path, const Entry& entry) override;
  Result<Entry> update(const FilerPath& path, const Entry& entry) override;
  Status remove(const FilerPath& path) override;
  Result<bool> remove_if_unchanged(const FilerPath& path, const Metadata& known) override;
  Status remove_keeping_data(const FilerPath& path) override;
  Status rename(const FilerPath& from, const FilerPath& to) override;
  Status write_value(std::string_view key, std::string_view value) override;
  Result<LockAnswer> try_lock(const LockRequest& request) override;
  Status unlock(std::string_view name, std::string_view token) override;
  Error watch(const FilerPath& directory, WallTime since, EventListener& listener) override;

 private:
  template <typename T>
  static std::string outcome_of(const Result<T>& result) {
    if (!result) return result.error().message;
    if constexpr (std::is_same_v<T, LockAnswer>) return result->granted() ? "ok" : "held by " + result->holder;
    if constexpr (std::is_same_v<T, Entry>) {
      return fmt::format("inode {:x}, {} bytes, {} links", result->metadata.inode, result->content.size,
                         result->metadata.links);
    }
    return "ok";
  }

  template <typename Serve>
  auto once(std::string_view what, std::string_view subject, Serve serve) {
    auto answer = network_.call([&] {
      auto served = serve();
      log::trace("{}: {} {}: {}", name_, what, subject, outcome_of(served));
      return served;
    });
    if (answer.failed_with(Errc::kUnavailable)) log::trace("{}: {} {}: no answer", name_, what, subject);
    if (answer.failed_with(Errc::kUnavailable)) ++outages_;
    return answer;
  }

  template <typename Serve>
  auto ask(std::string_view what, std::string_view subject, Serve serve) -> decltype(serve()) {
    if (current_interrupt().stop_requested()) return interrupted_error();
    return retry_unavailable(system_clock(), retry_time_, [&] { return once(what, subject, serve); });
  }

  Status follow(const FilerPath& directory, WallTime since, EventListener& listener);

  FakeStore& store_;
  Network& network_;
  const Duration retry_time_;
  const std::string name_;  // in the trace
  const FakeStore::Client client_ = store_.new_client();
  const FilerSettings settings_{.buckets = *FilerPath::parse("/buckets")};
  std::atomic<std::uint64_t> outages_ = 0;
};

}  // namespace sw::sim
