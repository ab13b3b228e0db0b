// The filer's stream of changes. Private to this directory.
#pragma once

#include "client/meta/filer.h"
#include "client/meta/filer_channel.h"
#include "client/meta/stream_lag.h"

namespace sw {

// One call of Filer::watch(), which may take several subscriptions to one filer. For one thread.
class EventStream {
 public:
  // What all streams of one client share.
  struct Client {
    FilerSet& filers;
    FilerChannel& channel;
    const Owners& owners;
    const Clock& clock;
    std::int32_t signature;  // marks its own changes, which are not sent to it
    std::string name;
    std::atomic<std::int32_t> subscriptions = 0;
  };

  // The references must outlive it.
  EventStream(Client& client, const FilerPath& directory, EventListener& listener);

  // Returns why it ended.
  Error run(WallTime since);

 private:
  Status follow(WallTime since);

  // Succeeds if we ended the subscription, at `end` or for its silence.
  Status subscribe(WallTime since, Instant end);
  Status receive(const filer_pb::SubscribeMetadataResponse& message);
  Event decode(const filer_pb::SubscribeMetadataResponse& message) const;

  Client& client_;
  const FilerPath& directory_;
  EventListener& listener_;
  const FilerChannel::Connection connection_;
  FilerCapabilities capabilities_;
  StreamLag lag_;
  WallTime reached_;
};

}  // namespace sw
