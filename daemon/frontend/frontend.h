#pragma once

#include <functional>

#include "daemon/vfs/vfs.h"

namespace sw {

// What carries the kernel's requests to the file system. It exists before the Vfs, which needs it as its KernelCache.
class Frontend : public KernelCache {
 public:
  // Serves on threads of its own. `on_gone` is called, on one of them, if the kernel ends the connection.
  virtual Status start(Vfs& vfs, std::function<void()> on_gone) = 0;

  // Answers what is in flight and lets go of the kernel. Call it before the Vfs goes. Fails if writes were lost.
  virtual Status stop() = 0;
};

}  // namespace sw
