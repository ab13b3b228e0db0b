#include "common/rdma/event_thread.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <array>
#include <cerrno>

#include "common/base/start_thread.h"
#include "common/base/thread_pool.h"

namespace sw::rdma {

Result<std::unique_ptr<EventThread>> EventThread::start(const std::string& name, int fd, std::function<bool()> handle) {
  std::unique_ptr<EventThread> self(new EventThread);
  self->stop_.reset(::eventfd(0, EFD_CLOEXEC));
  if (!self->stop_) return system_error("eventfd", errno);
  auto thread = try_start_thread([name, fd, stop = self->stop_.get(), handle = std::move(handle)] {
    name_this_thread(name);
    while (true) {
      std::array<pollfd, 2> waits{{{stop, POLLIN, 0}, {fd, POLLIN, 0}}};
      if (::poll(waits.data(), waits.size(), -1) < 0) continue;
      if (waits[0].revents != 0 || !handle()) return;
    }
  });
  if (!thread) return fail(Errc::kUnavailable, "no thread can be started just now");
  self->thread_ = *std::move(thread);
  return self;
}

EventThread::~EventThread() {
  if (!thread_.joinable()) return;
  ::eventfd_write(stop_.get(), 1);
  thread_.join();
}

}  // namespace sw::rdma
