#include "tests/simulator/fake_filer.h"

namespace sw::sim {
namespace {

using namespace std::chrono_literals;

constexpr Duration kHeartbeat = 5s;
constexpr Duration kHeartbeatTimeout = 8s;
constexpr Duration kLate = 1s;

Status as_status(const Result<bool>& result) {
  return result ? Status() : result.error();
}

}  // namespace

Result<std::unique_ptr<HttpResponse>> FakeFiler::send(const HttpRequest& request) {
  return network_.call([&] { return store_.volumes().send(request); });
}

Result<std::vector<VolumeLocation>> FakeFiler::locate(VolumeId /*volume*/) {
  return once("locate", "",
              [&]() -> Result<std::vector<VolumeLocation>> { return std::vector{store_.assign().location}; });
}

Result<std::vector<Assignment>> FakeFiler::assign(const AssignRequest& wanted) {
  return once("assign", wanted.path.str(), [&]() -> Result<std::vector<Assignment>> {
    std::vector<Assignment> places;
    while (std::ssize(places) < wanted.count) places.push_back(store_.assign());
    return places;
  });
}

Result<Entry> FakeFiler::lookup(const FilerPath& path) {
  return ask("lookup", path.str(), [&] { return store_.lookup(path); });
}

// It is answered before whatever the caller sends next, which is one of the orders that can happen.
std::function<Result<Entry>()> FakeFiler::start_lookup(const FilerPath& path) {
  return [answer = once("start_lookup", path.str(), [&] { return store_.lookup(path); })] { return answer; };
}

Result<DirectoryPage> FakeFiler::list(const FilerPath& directory, const ListQuery& query) {
  return ask("list", directory.str(), [&]() -> Result<DirectoryPage> { return store_.list(directory, query); });
}

Status FakeFiler::fetch_remote(const FilerPath& /*path*/) {
  return fail(Errc::kUnsupported, "there is no remote storage");
}

Result<Capacity> FakeFiler::capacity() {
  return fail(Errc::kUnsupported, "nothing is counted");
}

Result<WallTime> FakeFiler::time() {
  return ask("time", "", []() -> Result<WallTime> { return system_clock().wall_time(); });
}

Result<std::string> FakeFiler::read_value(std::string_view key) {
  return ask("read_value", key, [&]() -> Result<std::string> { return store_.read_value(key); });
}

Result<Entry> FakeFiler::create(const FilerPath& path, const Entry& entry) {
  return once("create", path.str(), [&] { return store_.create(client_, path, entry); });
}

Result<Entry> FakeFiler::update(const FilerPath& path, const Entry& entry) {
  return once("update", path.str(), [&] { return store_.update(client_, path, entry); });
}

Status FakeFiler::remove(const FilerPath& path) {
  return as_status(once("remove", path.str(), [&] { return store_.remove(client_, path, true); }));
}

Result<bool> FakeFiler::remove_if_unchanged(const FilerPath& path, const Metadata& known) {
  return once("remove_if_unchanged", path.str(), [&] { return store_.remove(client_, path, true, &known); });
}

Status FakeFiler::remove_keeping_data(const FilerPath& path) {
  return as_status(once("remove_keeping_data", path.str(), [&] { return store_.remove(client_, path, false); }));
}

Status FakeFiler::rename(const FilerPath& from, const FilerPath& to) {
  return once("rename", from.str() + " " + to.str(),
              [&] { return store_.rename(client_, from, to, network_.rename_limit()); });
}

Status FakeFiler::write_value(std::string_view key, std::string_view value) {
  return once("write_value", key, [&] { return store_.write_value(key, value), Status(); });
}

Result<LockAnswer> FakeFiler::try_lock(const LockRequest& request) {
  LockRequest named = request;
  if (named.owner.empty()) named.owner = name_;
  return once(request.lease.count() == 0 ? "unlock"
              : request.token.empty()    ? "lock"
                                         : "renew",
              request.name, [&] { return store_.try_lock(named); });
}

Status FakeFiler::unlock(std::string_view name, std::string_view token) {
  SW_TRY(try_lock({.name = name, .token = token}));
  return {};
}

Error FakeFiler::watch(const FilerPath& directory, WallTime since, EventListener& listener) {
  Error ended = follow(directory, since, listener).error();
  ++outages_;
  return ended;
}

// It reports its progress as EventStream does.
Status FakeFiler::follow(const FilerPath& directory, WallTime since, EventListener& listener) {
  const Clock& clock = system_clock();
  const bool heartbeats = capabilities().sends_heartbeats;
  SW_TRY(network_.carry_request());
  listener.on_progress({since, Instant::min(), heartbeats ? clock.now() + kLate : Instant::max()});
  while (true) {
    const auto next = store_.next_event(since, kHeartbeat);
    if (current_interrupt().stop_requested()) return interrupted_error();
    if (!next && !heartbeats) continue;
    since = next ? next->time : since;
    const WallTime sent = next ? next->time : clock.wall_time();
    const auto is_wanted = [&](const auto& side) { return side && side->path.within(directory); };
    if (next && (next->client == client_ || !(is_wanted(next->event.before) || is_wanted(next->event.after)))) continue;

    SW_ASSIGN(const int copies, network_.carry_event());
    log::trace("{}: event {} to {}", name_, next && next->event.before ? next->event.before->path.str() : "nothing",
               next && next->event.after ? next->event.after->path.str() : "nothing");
    for (int copy = 0; next && copy < copies; ++copy) listener.on_event(next->event);
    const bool on_time = clock.wall_time() < sent + kLate;
    if (heartbeats) {
      listener.on_progress({sent, Instant::min(), on_time ? clock.now() + kHeartbeatTimeout : Instant::min()});
    } else {
      listener.on_progress({sent, on_time ? Instant::min() : clock.now() + kLate, Instant::max()});
    }
  }
}

}  // namespace sw::sim
