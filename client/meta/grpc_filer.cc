#include <type_traits>

#include "client/env/env.h"
#include "client/meta/entry_codec.h"
#include "client/meta/event_stream.h"
#include "client/meta/filer.h"
#include "client/meta/filer_channel.h"
#include "client/meta/path_rules.h"
#include "client/meta/ttl.h"
#include "client/meta/versioned_buckets.h"
#include "common/base/random.h"
#include "common/seaweed/server_address.h"

namespace sw {
namespace {

using namespace std::chrono_literals;
using NameChange = FilerSet::NameChange;
using Stub = FilerChannel::Stub;

constexpr Duration kFirstContactTimeout = 3s;
constexpr Duration kLongTimeout = 1h;  // for calls whose work grows with a file or a tree
// The master looks for room for 10 s, and the filer may ask it for two kinds of place. Where the filer would go on
// asking, we take over after the first round, so that the wait is logged and ends with the retry time.
constexpr Duration kAssignTimeout = 30s;
constexpr Duration kAssignRoundTimeout = 11s;
constexpr Duration kLocateTimeout = 5s;
constexpr Duration kJustNow = 20ms;

template <typename Request>
Request naming(const FilerPath& path) {
  Request request;
  request.set_directory(path.parent().str());
  request.set_name(std::string(path.name()));
  return request;
}

std::optional<VolumeLocation> decode_location(const filer_pb::Location& location, const FilerAddress& filer) {
  const auto address = HostPort::parse(location.url());
  if (!address) return std::nullopt;
  const auto public_address = HostPort::parse(location.public_url());
  const bool names_port = location.grpc_port() > 0 && location.grpc_port() <= UINT16_MAX;
  return VolumeLocation{
      *address, public_address ? *public_address : *address, location.data_center(),
      names_port ? static_cast<std::uint16_t>(location.grpc_port()) : offset_port(address->port, kGrpcPortOffset),
      filer.http.value_or(HostPort())};
}

// Passes events on, and adds what they mean for the names of a versioned bucket.
class VersionListener final : public EventListener {
 public:
  VersionListener(const VersionedBuckets& buckets, EventListener& next) : buckets_(buckets), next_(next) {}

  void on_event(const Event& event) override {
    next_.on_event(event);
    if (const auto meant = buckets_.translate(event)) next_.on_event(*meant);
  }
  void on_progress(const StreamProgress& progress) override { next_.on_progress(progress); }

 private:
  const VersionedBuckets& buckets_;
  EventListener& next_;
};

class GrpcFiler final : public Filer {
 public:
  GrpcFiler(FilerChannel::Connection first, FilerOptions options, Env& env)
      : options_(std::move(options)),
        env_(env),
        filers_(options_.addresses, std::move(first), env),
        channel_(filers_, options_.retry_time, env) {}

  Status take_settings(const filer_pb::GetFilerConfigurationResponse& reply) {
    settings_.version = reply.version();
    settings_.encrypts = reply.cipher();
    SW_ASSIGN(settings_.buckets, FilerPath::parse(reply.dir_buckets().empty() ? "/buckets" : reply.dir_buckets()));
    for (const std::string_view master : reply.masters()) {
      const auto http = HostPort::parse(master.substr(0, master.find('.', master.rfind(':'))));
      if (http) settings_.masters.push_back(*http);
    }
    return {};
  }

  const FilerSettings& settings() const override { return settings_; }
  std::int32_t store_signature() const override { return filers_.current()->signature; }
  bool is_down() const override { return filers_.all_down(); }
  std::uint64_t outages() const override { return filers_.outages(); }
  FilerCapabilities capabilities() const override { return filers_.current()->capabilities; }

  Status check_writable(const FilerPath& path) override { return buckets_.check_writable(path); }

  Result<Entry> lookup(const FilerPath& path) override { return buckets_.lookup(path); }

  std::function<Result<Entry>()> start_lookup(const FilerPath& path) override {
    const auto call = std::make_shared<FilerChannel::Started<filer_pb::LookupDirectoryEntryResponse>>(
        channel_, &Stub::AsyncLookupDirectoryEntry, naming<filer_pb::LookupDirectoryEntryRequest>(path),
        channel_.timeout());
    return [this, call, path]() -> Result<Entry> {
      SW_ASSIGN(auto reply, call->answer());
      return entry_in(reply, path);
    };
  }

  Result<DirectoryPage> list(const FilerPath& directory, const ListQuery& query) override {
    return buckets_.list(directory, query);
  }

  Status fetch_remote(const FilerPath& path) override {
    const auto request = naming<filer_pb::CacheRemoteObjectToLocalClusterRequest>(path);
    SW_TRY(channel_.with_retries(
        [&] { return channel_.once(&Stub::AsyncCacheRemoteObjectToLocalCluster, request, kLongTimeout); }));
    return {};
  }

  Result<Capacity> capacity() override {
    filer_pb::StatisticsRequest request;
    set_placement(request);
    SW_ASSIGN(const auto reply, channel_.ask(&Stub::AsyncStatistics, request));
    return Capacity{reply.total_size(), reply.used_size(), reply.file_count()};
  }

  Result<WallTime> time() override {
    SW_ASSIGN(const auto reply, channel_.ask(&Stub::AsyncPing, filer_pb::PingRequest()));
    return WallTime(std::chrono::nanoseconds(reply.start_time_ns()));
  }

  Result<std::vector<VolumeLocation>> locate(VolumeId volume) override {
    filer_pb::LookupVolumeRequest request;
    request.add_volume_ids(std::to_string(raw(volume)));
    const auto reply = channel_.once(&Stub::AsyncLookupVolume, request, kLocateTimeout);
    if (reply.failed_with(Errc::kInterrupted)) return reply.error();
    if (!reply) return Error{Errc::kUnavailable, reply.error().message};

    std::vector<VolumeLocation> found;
    for (const auto& [id, holders] : reply->locations_map()) {
      for (const filer_pb::Location& holder : holders.locations()) {
        if (auto location = decode_location(holder, filers_.current()->address)) found.push_back(*std::move(location));
      }
    }
    if (found.empty()) return fail(Errc::kUnavailable, "no server holds volume {}", raw(volume));
    return found;
  }

  Result<std::vector<Assignment>> assign(const AssignRequest& wanted) override {
    filer_pb::AssignVolumeRequest request;
    set_placement(request);
    request.set_data_center(options_.placement.data_center);
    request.set_path(wanted.path.str());
    request.set_ttl_sec(ttl_to_assign(wanted.ttl));
    request.set_count(wanted.count);
    request.set_expected_data_size(std::max<std::uint64_t>(wanted.size, 1));  // the master takes 0 for 1 MiB
    const bool retries = capabilities().retries_assignments;
    auto answer = channel_.once(&Stub::AsyncAssignVolume, request, retries ? kAssignRoundTimeout : kAssignTimeout);
    if (retries && answer.failed_with(Errc::kUnavailable) && filers_.answered_within(kLocateTimeout) &&
        cluster_size() == 0) {
      return no_servers(answer.error());
    }
    SW_ASSIGN(const auto reply, std::move(answer));
    if (!reply.error().empty()) return assign_failure(reply.error());
    const auto location = decode_location(reply.location(), filers_.current()->address);
    if (!location) return fail(Errc::kUnavailable, "the filer assigned {} to no server", reply.file_id());

    std::vector<Assignment> assignments;
    for (int i = 0; i < std::clamp(reply.count(), 1, wanted.count); ++i) {
      const std::string name = i == 0 ? reply.file_id() : fmt::format("{}_{}", reply.file_id(), i);
      SW_ASSIGN(const FileId id, FileId::parse(name));
      assignments.push_back({id, name, reply.auth(), *location});
    }
    return assignments;
  }

  bool places_alike(const FilerPath& directory) override {
    if (directory == settings_.buckets) return false;
    const auto rules = inline_rules();
    return rules && !rules->tell_apart_files_in(directory);
  }

  // For a file with a TTL, the filer may round that down.
  bool places_manifests_alike(const FilerPath& file, std::chrono::seconds ttl) override {
    if (ttl != 0s || options_.placement != Placement()) return false;
    const auto rules = inline_rules();
    return rules && rules->ttl(file) == 0s;
  }

  Result<Entry> create(const FilerPath& path, const Entry& entry) override {
    SW_TRY(check_writable(path));
    auto request = storing<filer_pb::CreateEntryRequest>(path, entry);
    request.set_o_excl(true);
    // The filer's own check would turn a parent that has become a file into a directory.
    request.set_skip_check_parent_directory(true);
    SW_ASSIGN(auto reply, channel_.change_name(path, NameChange::kTake, &Stub::AsyncCreateEntry, request));
    if (reply.error_code() == filer_pb::ENTRY_ALREADY_EXISTS || reply.error().ends_with("already exists")) {
      return Error{Errc::kExists, reply.error()};
    }
    if (!reply.error().empty()) return channel_.from_text(reply.error());
    return what_was_stored(request, reply);
  }

  Result<Entry> update(const FilerPath& path, const Entry& entry) override {
    SW_TRY(check_writable(path));
    auto request = storing<filer_pb::UpdateEntryRequest>(path, entry);
    expect_unchanged(entry, capabilities(), request);
    SW_ASSIGN(auto reply, channel_.change(&Stub::AsyncUpdateEntry, request));
    return what_was_stored(request, reply);
  }

  Status remove(const FilerPath& path) override {
    SW_TRY(delete_entry(path, {}));
    return {};
  }

  Status remove_recursively(const FilerPath& path) override {
    SW_TRY(delete_entry(path, {.recursive = true}));
    return {};
  }

  Status remove_keeping_data(const FilerPath& path) override {
    SW_TRY(delete_entry(path, {.keep_data = true}));
    return {};
  }

  Result<bool> remove_if_unchanged(const FilerPath& path, const Metadata& known) override {
    // A change can't be interrupted, so only a question may be the first to find that the filer hangs.
    if (!capabilities().reports_removals || !filers_.answered_within(kJustNow)) return false;
    auto removed = delete_entry(path, {.expected = &known});
    if (removed.failed_with(Errc::kConflict)) return false;
    return removed;
  }

  Status rename(const FilerPath& from, const FilerPath& to) override {
    SW_TRY(check_writable(from));
    SW_TRY(filers_.check_fence(to, NameChange::kTake));
    filer_pb::AtomicRenameEntryRequest request;
    request.set_old_directory(from.parent().str());
    request.set_old_name(std::string(from.name()));
    request.set_new_directory(to.parent().str());
    request.set_new_name(std::string(to.name()));
    request.add_signatures(signature_);
    SW_TRY(channel_.change_name(from, NameChange::kVacate, &Stub::AsyncAtomicRenameEntry, request, kLongTimeout));
    return {};
  }

  Result<std::string> read_value(std::string_view key) override {
    filer_pb::KvGetRequest request;
    request.set_key(std::string(key));
    SW_ASSIGN(const auto reply, channel_.ask(&Stub::AsyncKvGet, request));
    SW_TRY(in_band(reply));
    return reply.value();
  }

  Status write_value(std::string_view key, std::string_view value) override {
    filer_pb::KvPutRequest request;
    request.set_key(std::string(key));
    request.set_value(std::string(value));
    SW_ASSIGN(const auto reply, channel_.change(&Stub::AsyncKvPut, request));
    return in_band(reply);
  }

  Result<LockAnswer> try_lock(const LockRequest& wanted) override {
    filer_pb::LockRequest request;
    request.set_name(std::string(wanted.name));
    request.set_seconds_to_lock(wanted.lease.count());
    request.set_renew_token(std::string(wanted.token));
    request.set_owner(wanted.owner.empty() ? client_name() : std::string(wanted.owner));
    SW_ASSIGN(const auto reply, channel_.once_with_late_interrupt(&Stub::AsyncDistributedLock, request));
    const std::string& error = reply.error();
    if (error.empty() && !reply.renew_token().empty()) return LockAnswer{.token = reply.renew_token()};
    if (error.starts_with("lock already owned")) return LockAnswer{.holder = reply.lock_owner()};
    const bool lost = error.starts_with("lock: non-empty token") || error == "lock: token mismatch";
    // Otherwise the filer has not yet joined its peers, or can't reach the one that keeps this lock.
    if (!lost) filers_.note_outage();
    return Error{lost ? Errc::kStale : Errc::kUnavailable, channel_.from_text(error).message};
  }

  // A renewal for no time. The filer's own call for this crashes a 4.18 filer that fails to pass it on to a peer.
  Status unlock(std::string_view name, std::string_view token) override {
    SW_TRY(try_lock({.name = name, .token = token}));
    return {};
  }

  Error watch(const FilerPath& directory, WallTime since, EventListener& listener) override {
    VersionListener translator(buckets_, listener);
    Error ended = EventStream(subscriber_, directory, translator).run(since);
    filers_.note_outage();
    return ended;
  }

 private:
  std::string client_name() const { return fmt::format("sw-rdma-kd-{:08x}", signature_); }

  template <typename Request>
  void set_placement(Request& request) const {
    request.set_collection(options_.placement.collection);
    request.set_replication(options_.placement.replication);
    request.set_disk_type(options_.placement.disk_type);
  }

  // By one attempt. It fails for rules that are stored in chunks, which `fs.configure` never does.
  Result<PathRules> inline_rules() {
    const auto stored = start_lookup(PathRules::stored_at())();
    if (stored.failed_with(Errc::kNotFound)) return PathRules();
    SW_TRY(stored);
    return PathRules::parse(stored->content.inline_bytes);
  }

  Result<Entry> lookup_stored(const FilerPath& path) {
    SW_ASSIGN(auto reply,
              channel_.ask(&Stub::AsyncLookupDirectoryEntry, naming<filer_pb::LookupDirectoryEntryRequest>(path)));
    return entry_in(reply, path);
  }

  Result<DirectoryPage> list_stored(const FilerPath& directory, const ListQuery& query) {
    filer_pb::ListEntriesRequest request;
    request.set_directory(directory.str());
    request.set_startfromfilename(query.after);
    request.set_prefix(query.prefix);
    request.set_limit(query.limit);
    return channel_.with_retries([&] { return list_once(request, query.enough_bytes); });
  }

  Result<Entry> entry_in(filer_pb::LookupDirectoryEntryResponse& reply, const FilerPath& path) const {
    if (!reply.has_entry()) return fail(Errc::kIo, "the filer answered without an entry for {}", path);
    reply.mutable_entry()->set_name(std::string(path.name()));
    return decode_and_keep(std::move(*reply.mutable_entry()), options_.owners);
  }

  struct Deletion {
    bool keep_data = false;
    bool recursive = false;
    const Metadata* expected = nullptr;
  };

  // Whether the filer says that it has removed something.
  Result<bool> delete_entry(const FilerPath& path, Deletion how) {
    SW_TRY(check_writable(path));
    auto request = naming<filer_pb::DeleteEntryRequest>(path);
    request.set_is_delete_data(!how.keep_data);
    request.set_is_recursive(how.recursive);
    if (how.expected != nullptr) expect_unchanged(*how.expected, capabilities(), request);
    request.add_signatures(signature_);
    SW_ASSIGN(const auto reply, channel_.change_name(path, NameChange::kVacate, &Stub::AsyncDeleteEntry, request));
    if (reply.error().empty()) return reply.has_metadata_event();
    if (reply.error().ends_with("fail to delete non-empty folder: " + path.str()))
      return Error{Errc::kNotEmpty, reply.error()};
    return channel_.from_text(reply.error());
  }

  Error assign_failure(std::string_view text) {
    Error error = channel_.from_text(text);
    if (error.code == Errc::kReadOnly) return error;
    const auto says = [text](std::string_view words) { return text.find(words) != text.npos; };
    // The master looks for room for 10 s, and the filer stops listening just before it says that there is none.
    error.code = Errc::kUnavailable;
    if (says("volume growth in progress")) return error;
    if (!says("no free volumes") && !says("o writable volumes") && !says("DeadlineExceeded")) return error;
    // It says the same when its servers are away, which is an outage.
    const auto room = cluster_size();
    if (!room) return error;
    if (*room == 0) return no_servers(error);
    return fail(Errc::kNoSpace, "the cluster has no room for another volume ({})", error.message);
  }

  // Nothing if the filer does not say.
  std::optional<std::uint64_t> cluster_size() {
    const auto reply = channel_.once(&Stub::AsyncStatistics, filer_pb::StatisticsRequest(), kLocateTimeout);
    return reply ? std::optional(reply->total_size()) : std::nullopt;
  }

  static Error no_servers(const Error& cause) {
    return fail(Errc::kUnavailable, "the master has no volume server ({})", cause.message);
  }

  template <typename Request>
  Request storing(const FilerPath& path, const Entry& entry) const {
    Request request;
    request.set_directory(path.parent().str());
    *request.mutable_entry() = encode_entry(entry, path.name(), options_.owners);
    request.add_signatures(signature_);
    return request;
  }

  // The filer drops covered chunks and folds long lists, and says nothing if the entry was the same already.
  template <typename Request, typename Reply>
  Entry what_was_stored(Request& request, Reply& reply) const {
    filer_pb::EventNotification& event = *reply.mutable_metadata_event()->mutable_event_notification();
    filer_pb::Entry& stored = event.has_new_entry() ? *event.mutable_new_entry() : *request.mutable_entry();
    return decode_and_keep(std::move(stored), options_.owners, std::is_same_v<Request, filer_pb::CreateEntryRequest>);
  }

  template <typename Reply>
  Status in_band(const Reply& reply) const {
    return reply.error().empty() ? Status() : channel_.from_text(reply.error());
  }

  Result<DirectoryPage> list_once(const filer_pb::ListEntriesRequest& request, std::uint64_t enough_bytes) {
    const telemetry::Waiting waiting(env_.stats, telemetry::Wait::kFiler);
    const auto connection = filers_.current();
    Call call(*connection, channel_.timeout());
    filers_.call_started();
    const auto stream = connection->stub->ListEntries(&call.context, request);
    DirectoryPage page;
    filer_pb::ListEntriesResponse reply;
    std::size_t bytes = 0;
    while (bytes < enough_bytes && stream->Read(&reply)) {
      if (!reply.has_entry()) continue;
      bytes += reply.ByteSizeLong();
      page.entries.push_back(decode_entry(reply.entry(), options_.owners));
    }
    const bool cut_short = bytes >= enough_bytes;
    if (cut_short) call.context.TryCancel();
    const grpc::Status status = stream->Finish();
    filers_.call_ended(cut_short || !FilerChannel::went_unanswered(status));
    if (!status.ok() && !cut_short) return FilerChannel::to_error(*connection, status);
    page.more = cut_short || page.entries.size() >= request.limit();
    return page;
  }

  const FilerOptions options_;
  Env& env_;
  FilerSet filers_;
  FilerChannel channel_;
  FilerSettings settings_;
  VersionedBuckets buckets_{
      {std::bind_front(&GrpcFiler::lookup_stored, this), std::bind_front(&GrpcFiler::start_lookup, this),
       std::bind_front(&GrpcFiler::list_stored, this)},
      settings_,
      env_.clock};

  // Marks our own changes, so that they don't come back as events. Never 0.
  const std::int32_t signature_ = static_cast<std::int32_t>(random_u64() % INT32_MAX) + 1;
  EventStream::Client subscriber_{filers_, channel_, options_.owners, env_.clock, signature_, client_name()};
};

}  // namespace

Result<std::unique_ptr<Filer>> connect_filer(const FilerAddress& first, FilerOptions options, Env& env) {
  const auto connection = std::make_shared<FilerConnection>(first, env.keyring);
  if (const grpc::Status status = connection->handshake(kFirstContactTimeout); !status.ok()) {
    return FilerChannel::to_error(*connection, status);
  }
  auto filer = std::make_unique<GrpcFiler>(connection, std::move(options), env);
  SW_TRY(filer->take_settings(connection->configuration));
  return filer;
}

}  // namespace sw
