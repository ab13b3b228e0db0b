#include "common/base/periodic.h"

#include "common/base/interrupt.h"
#include "common/base/start_thread.h"
#include "common/base/thread_pool.h"

namespace sw {

Periodic::Periodic(std::string name, Duration pause, std::function<void()> work)
    : thread_(start_thread<std::jthread>(
          [name = std::move(name), pause, work = std::move(work)](const std::stop_token& stop) {
            name_this_thread(name);
            const InterruptScope scope(stop);
            do {
              work();
            } while (interruptible_sleep(pause));
          })) {}

}  // namespace sw
