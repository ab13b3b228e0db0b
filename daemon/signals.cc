#include "daemon/signals.h"

#include <unistd.h>

#include <cstdlib>

#include "common/base/signal_set.h"

namespace sw {
namespace {

using namespace std::chrono_literals;
using Request = Signals::Request;

sigset_t all_signals() {
  return signal_set({SIGTERM, SIGINT, SIGUSR2, SIGHUP});
}

Request request_in(const siginfo_t& signal) {
  if (signal.si_signo == SIGHUP) return Request::kReload;
  if (signal.si_signo != SIGUSR2) return Request::kStop;
  const bool by_systemd =
      signal.si_pid == 1 && std::getenv("INVOCATION_ID") != nullptr && std::getenv("NOTIFY_SOCKET") != nullptr;
  return by_systemd ? Request::kRestart : Request::kHandOver;
}

}  // namespace

Signals::Signals() {
  const sigset_t signals = all_signals();
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  std::signal(SIGCHLD, SIG_DFL);  // if our parent ignores it, no child could be waited for
}

void Signals::request_stop() {
  ::kill(::getpid(), SIGTERM);
}

void Signals::request_hand_over() {
  ::kill(::getpid(), SIGUSR2);
}

Request Signals::wait() {
  const sigset_t signals = all_signals();
  siginfo_t signal{};
  while (::sigwaitinfo(&signals, &signal) < 0) {
  }
  return last_.emplace(request_in(signal));
}

bool Signals::end_within(std::chrono::nanoseconds time) {
  const sigset_t signals = signal_set({SIGTERM, SIGINT, SIGUSR2});
  const timespec limit{.tv_sec = time / 1s, .tv_nsec = (time % 1s).count()};
  siginfo_t signal{};
  return ::sigtimedwait(&signals, &signal, &limit) > 0 && last_.emplace(request_in(signal)) != Request::kHandOver;
}

}  // namespace sw
