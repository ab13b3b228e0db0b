// Only a signal gets a thread out of a read of a frontend's device. Safe from any thread.
#pragma once

#include <pthread.h>

#include <csignal>

namespace sw {

// Call it before wake_reader(), whose signal would otherwise end the process.
inline void allow_waking_readers() {
  struct sigaction action{};
  action.sa_handler = [](int /*signal*/) {};
  ::sigaction(SIGRTMIN, &action, nullptr);
}

// Ends the thread's read with EINTR. It misses a read that has not begun, so repeat it until the thread has stopped.
inline void wake_reader(pthread_t thread) {
  ::pthread_kill(thread, SIGRTMIN);
}

}  // namespace sw
