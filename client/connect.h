// First contact with the cluster. Each call ends within seconds, and its error names the cause and the cure.
#pragma once

#include <memory>

#include "client/env/env.h"
#include "client/options.h"

namespace sw {

struct ReachedFiler {
  FilerAddress address;
  std::unique_ptr<Filer> client;
};

// Takes up keys and certificates, at the start and at each reload. After a failure, the earlier ones stay. `file` is
// as for SecurityFile::find.
Status read_security(Env& env, std::string_view file);

// Tries each filer once, in order. kUnavailable if one of them may yet come up.
Result<ReachedFiler> reach_filer(Env& env, const ClientOptions& options);

}  // namespace sw
