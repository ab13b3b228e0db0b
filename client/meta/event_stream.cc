#include "client/meta/event_stream.h"

#include "client/meta/entry_codec.h"

namespace sw {
namespace {

using namespace std::chrono_literals;

constexpr Duration kQuestionTimeout = 5s;

// Heartbeats are five seconds apart. With none for this long, the stream is behind or held back, or the filer is gone.
constexpr Duration kHeartbeatTimeout = 8s;

// After this much silence a subscription is made anew, in case it has stalled. A filer that sends heartbeats holds its
// events back for up to two minutes when a peer is silent, and a new subscription would only wait longer.
constexpr Duration kSilenceWithHeartbeats = 150s;
constexpr Duration kSilenceWithoutHeartbeats = 20s;

// The filer reads its logs on disk to replay more, which a fleet of idle mounts must not ask of it.
constexpr Duration kMaxReplayTime = 5min;

// For a filer that has restarted to hear of its peers from the master.
constexpr Duration kPeerDiscovery = 10s;

// The name under which SeaweedFS's admin page lists a subscriber as a mount.
constexpr const char* kMountName = "sw-vfs";

// Where streams must have different names, they take turns with a few; only a few, since each stays in the filer's
// metrics.
constexpr std::int32_t kStreamNames = 4;

}  // namespace

EventStream::EventStream(Client& client, const FilerPath& directory, EventListener& listener)
    : client_(client),
      directory_(directory),
      listener_(listener),
      connection_(client.filers.current()),
      lag_(
          [this]() -> Result<WallTime> {
            SW_ASSIGN(const auto pong,
                      client_.channel.once(&FilerChannel::Stub::AsyncPing, filer_pb::PingRequest(), kQuestionTimeout));
            return WallTime(std::chrono::nanoseconds(pong.start_time_ns()));
          },
          client.clock) {}

Error EventStream::run(WallTime since) {
  return follow(since).error();
}

Status EventStream::follow(WallTime since) {
  const bool reconnected = client_.subscriptions > 0;
  // Any restart of the filer ends the stream, so this is where an upgrade shows.
  if (const grpc::Status status = reconnected ? connection_->probe(kQuestionTimeout) : grpc::Status(); !status.ok()) {
    return FilerChannel::to_error(*connection_, status);
  }
  capabilities_ = connection_->capabilities;
  SW_TRY(lag_.calibrate());
  // For its first second, a stream can't be more than a second behind what the caller has asked since it began.
  const Instant until = capabilities_.sends_heartbeats ? client_.clock.now() + StreamLag::kLate : Instant::max();
  listener_.on_progress({since, Instant::min(), until});

  if (reconnected && !capabilities_.ends_streams_for_new_peers) {
    SW_TRY(subscribe(since, client_.clock.now() + kPeerDiscovery));
  }
  // That one may have lacked the peers' events, so the next starts from the same point.
  for (reached_ = since;;) {
    SW_TRY(subscribe(reached_, Instant::max()));
    // Where there are heartbeats, silence is a fault, and the caller must check what it may have missed.
    if (capabilities_.sends_heartbeats) return fail(Errc::kUnavailable, "the filer has sent no heartbeat");
    SW_ASSIGN(const WallTime now, lag_.calibrate());
    reached_ = std::max(reached_, now - kMaxReplayTime);
  }
}

Status EventStream::subscribe(WallTime since, Instant end) {
  const Clock& clock = client_.clock;
  const std::int32_t epoch = ++client_.subscriptions;
  filer_pb::SubscribeMetadataRequest request;
  request.set_client_name(
      capabilities_.allows_equal_stream_names ? kMountName : fmt::format("{}-{}", client_.name, epoch % kStreamNames));
  request.set_path_prefix(directory_.str());
  request.set_since_ns(since.time_since_epoch().count());
  request.set_signature(client_.signature);
  request.set_client_id(client_.signature);
  request.set_client_epoch(epoch);
  request.set_client_supports_idle_heartbeat(capabilities_.sends_heartbeats);

  grpc::CompletionQueue queue;
  Call call(*connection_, std::nullopt);
  std::optional<Status> outcome;  // once we have cancelled it
  const auto cancel = [&](Status why) {
    if (outcome) return;
    outcome = std::move(why);
    call.context.TryCancel();
  };
  const Duration max_silence = capabilities_.sends_heartbeats ? kSilenceWithHeartbeats : kSilenceWithoutHeartbeats;
  const auto await = [&] {
    if (clock.now() > end) cancel({});
    const Instant give_up = std::min(end, clock.now() + max_silence);
    return client_.channel.await_aside(queue, [&] {
      if (!client_.filers.answered_within(kHeartbeatTimeout)) client_.filers.ask_for_probe();
      if (clock.now() > give_up) cancel({});
    });
  };
  const auto stream = connection_->stub->AsyncSubscribeMetadata(&call.context, request, &queue, this);
  filer_pb::SubscribeMetadataResponse message;
  for (bool open = await(); open;) {
    stream->Read(&message, this);
    open = await();
    if (!open || outcome) continue;
    if (Status received = receive(message); !received) cancel(std::move(received));
  }
  grpc::Status status;
  stream->Finish(&status, this);
  await();
  return outcome ? *outcome : FilerChannel::to_error(*connection_, status);
}

Status EventStream::receive(const filer_pb::SubscribeMetadataResponse& message) {
  // A message without a time reports how much of its log the filer has flushed, which is meant for its peers.
  if (message.ts_ns() == 0) return {};
  const WallTime stamp{std::chrono::nanoseconds(message.ts_ns())};
  reached_ = std::max(reached_, stamp);
  if (const Event event = decode(message); event.before || event.after) listener_.on_event(event);

  SW_ASSIGN(const bool on_time, lag_.is_on_time(stamp));
  const Instant now = client_.clock.now();
  if (!capabilities_.sends_heartbeats) {
    // Silence is all that shows that such a stream has caught up again.
    listener_.on_progress({stamp, on_time ? Instant::min() : now + StreamLag::kLate, Instant::max()});
  } else {
    // A heartbeat saves the probe of an idle connection.
    if (on_time && !message.has_event_notification()) client_.filers.note_answer();
    listener_.on_progress({stamp, Instant::min(), on_time ? now + kHeartbeatTimeout : Instant::min()});
  }
  return {};
}

Event EventStream::decode(const filer_pb::SubscribeMetadataResponse& message) const {
  const auto side = [&](const std::string& directory, const filer_pb::Entry& entry) -> std::optional<Event::Side> {
    const auto parent = FilerPath::parse(directory);
    if (!parent || !check_name(entry.name())) return std::nullopt;
    return Event::Side{parent->child(entry.name()), decode_entry(entry, client_.owners).metadata};
  };
  const filer_pb::EventNotification& change = message.event_notification();
  return {side(message.directory(), change.old_entry()),
          side(change.new_parent_path().empty() ? message.directory() : change.new_parent_path(), change.new_entry())};
}

}  // namespace sw
