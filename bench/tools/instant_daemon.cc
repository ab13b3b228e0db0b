// sw-rdma-kd with a transport that completes at once, to show what the rest of the daemon could deliver from a NIC of
// unlimited speed. Every file reads as zeros.
#include <algorithm>

#include "daemon/daemon.h"

namespace sw {
namespace {

class InstantReader final : public DirectReader {
 public:
  Status read(const DirectRead& /*request*/, Buffer& /*destination*/) override { return {}; }
  Status connect(const HostPort& /*server*/) override { return {}; }
};

Status start_instant(Env& /*env*/, const ClientOptions& /*options*/, Filer& /*filer*/, HttpClient& /*http*/,
                     BufferPool& pool, Fetcher::Direct& direct) {
  // As registering it would. Pages that were never written are all one page, which never leaves the processor's cache.
  std::ranges::fill(pool.arena(), std::byte{0});
  direct = std::unique_ptr<DirectReader>(std::make_unique<InstantReader>());
  return {};
}

}  // namespace
}  // namespace sw

int main(int argc, char** argv) {
  return sw::run_daemon(argc, argv, sw::start_instant);
}
