#pragma once

#include <functional>
#include <memory>
#include <string>
#include <thread>

#include "common/base/result.h"
#include "common/base/unique_fd.h"

namespace sw::rdma {

// Calls `handle` on a thread of its own whenever `fd` is ready, until it returns false or this is destroyed.
// `fd` stays the caller's.
class EventThread {
 public:
  static Result<std::unique_ptr<EventThread>> start(const std::string& name, int fd, std::function<bool()> handle);

  ~EventThread();

 private:
  EventThread() = default;

  UniqueFd stop_;
  std::thread thread_;
};

}  // namespace sw::rdma
