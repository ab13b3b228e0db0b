#include "mount-helper/waiting.h"

#include <sys/prctl.h>

#include <csignal>

#include "common/base/signal_set.h"

namespace sw::helper {
namespace {

constexpr timespec kPause{.tv_nsec = 10'000'000};

sigset_t ending_signals() {
  return signal_set({SIGINT, SIGTERM, SIGHUP, SIGQUIT});
}

}  // namespace

void defer_signals() {
  const sigset_t signals = ending_signals();
  ::sigprocmask(SIG_BLOCK, &signals, nullptr);
  std::signal(SIGCHLD, SIG_DFL);       // if the caller ignores it, no child could be waited for
  ::prctl(PR_SET_PDEATHSIG, SIGTERM);  // whoever ends mount(8) means to call the mount off
}

Status pause_before(Instant give_up, std::string_view awaited) {
  if (system_clock().now() >= give_up) return fail(Errc::kTimedOut, "gave up waiting for {}", awaited);
  const sigset_t signals = ending_signals();
  if (::sigtimedwait(&signals, nullptr, &kPause) > 0) {
    return fail(Errc::kInterrupted, "interrupted while waiting for {}", awaited);
  }
  return {};
}

Status wait_until(const std::function<bool()>& done, Instant give_up, std::string_view awaited) {
  while (!done()) SW_TRY(pause_before(give_up, awaited));
  return {};
}

}  // namespace sw::helper
