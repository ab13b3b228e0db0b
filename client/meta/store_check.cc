#include "client/meta/store_check.h"

#include "common/base/interrupt.h"
#include "common/base/log.h"
#include "common/base/retry.h"

namespace sw {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view kClaim = "sw-rdma.v1:store";
constexpr std::chrono::seconds kClaimLease = 30s;
constexpr Duration kCheckEvery = 10s;

// Filers that start at once on an empty store can each give it another signature. So every signature is also left in
// the store itself, among the keys that filers do not copy to each other.
std::string marker_of(std::string_view store) {
  return fmt::format("sw-rdma/v1/store/{}", store);
}

}  // namespace

Status StoreCheck::check(Duration retry_time) {
  return retry_unavailable(clock_, retry_time, [this]() -> Status {
    SW_ASSIGN(const auto lock, lock_interruptibly(mutex_));
    const Instant asked_at = clock_.now();
    const std::string store = std::to_string(filer_.store_signature());
    if (store == marked_store_ && asked_at < good_until_) return {};
    good_until_ = {};
    Status claimed = claim(store);
    if (claimed) good_until_ = asked_at + kCheckEvery;
    const bool refused = claimed.failed_with(Errc::kNoLocks);
    if (!std::exchange(logged_, refused) && refused) log::error("{}", claimed.error().message);
    return claimed;
  });
}

Status StoreCheck::claim(const std::string& store) {
  const auto ask = [&] {
    return filer_.try_lock({.name = kClaim, .lease = kClaimLease, .token = token_, .owner = store});
  };
  auto answer = ask();
  if (answer.failed_with(Errc::kStale)) {
    token_.clear();
    answer = ask();
  }
  SW_TRY(answer);
  token_ = answer->token;
  if (store != marked_store_) {
    SW_TRY(filer_.write_value(marker_of(store), "1"));
    marked_store_ = store;
  }
  if (answer->granted() || answer->holder == store) return {};
  SW_ASSIGN(const std::string marker, filer_.read_value(marker_of(answer->holder)));
  if (!marker.empty()) return {};
  return fail(Errc::kNoLocks,
              "refusing changes and locks: another mount makes them through a filer with a separate store, so they "
              "could be lost; give all filers one store, or point all mounts at the same filer");
}

}  // namespace sw
