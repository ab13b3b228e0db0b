#pragma once

#include <chrono>
#include <csignal>
#include <optional>

namespace sw {

// Blocks the signals that steer the daemon in this thread and in all that it starts, so that one wait sees them. They
// stay blocked across an exec, and so none is lost in a handover.
class Signals {
 public:
  enum class Request {
    kStop,
    kReload,
    kHandOver,
    kRestart,  // by systemd, which waits for this process to end and then starts the next
  };

  Signals();

  // These two are safe from any thread; the rest is for the one that made it.
  static void request_stop();
  static void request_hand_over();

  Request wait();

  // Whether kStop or kRestart comes in that time. A kHandOver is dropped, and a kReload waits.
  bool end_within(std::chrono::nanoseconds time);

  // Whether the last request was kRestart.
  bool restarting() const { return last_ == Request::kRestart; }

 private:
  std::optional<Request> last_;
};

}  // namespace sw
