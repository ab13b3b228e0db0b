#pragma once

#include <functional>

#include "daemon/frontend/kind.h"
#include "daemon/handover/bundle.h"
#include "daemon/vfs/vfs.h"

namespace sw {

// What carries the kernel's requests to the file system. It exists before the Vfs, which needs it as its KernelCache.
// The calls declared here are for one thread.
class Frontend : public KernelCache {
 public:
  virtual FrontendKind kind() const = 0;

  // Before start(), for a mount that was inherited: fails the requests that are waiting.
  virtual void reject_requests() {}

  // Serves on threads of its own. `on_gone` is called, on one of them, if the kernel ends the connection. It goes
  // on from what the bundle has saved, and takes charge of that.
  virtual Status start(Vfs& vfs, std::function<void()> on_gone) = 0;

  // Answers what is in flight and lets go of the kernel. Call it before the Vfs goes. Fails if writes were lost.
  virtual Status stop() = 0;

  // In place of stop() and Vfs::finish(): answers what is in flight, stores what was written, and leaves the kernel's
  // further requests waiting for the next daemon.
  virtual void hand_over() = 0;
};

}  // namespace sw
