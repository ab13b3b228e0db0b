// First contact with the cluster. Each call ends within seconds, and its error names the cause and the cure.
#pragma once

#include <memory>

#include "client/meta/filer.h"
#include "daemon/settings/settings.h"
#include "client/chunks/transport.h"

namespace sw {

struct ReachedFiler {
  FilerAddress address;
  std::unique_ptr<Filer> client;
};

// Takes up keys and certificates, at the start and at each reload. After a failure, the earlier ones stay.
Status read_security(const Settings& settings);

// Tries each filer once, in order. kUnavailable if one of them may yet come up.
Result<ReachedFiler> reach_filer(const Settings& settings, HttpClient& http, const Clock& clock);

}  // namespace sw
