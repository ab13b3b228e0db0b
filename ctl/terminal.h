#pragma once

#include <termios.h>

#include <csignal>
#include <optional>
#include <string>

#include "common/base/clock.h"
#include "common/base/unique_fd.h"

namespace sw::ctl {

// Writes to stdout at once. If nobody reads it any more, SIGPIPE ends the program.
void print(std::string_view text);

// A line on stderr that is written over again and again, and wiped at the end. Only on a terminal.
class ProgressLine {
 public:
  ProgressLine() = default;
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() { show(""); }

  void show(std::string_view text);

 private:
  bool shown_ = false;
};

// Takes over the terminal on stdout until it is destroyed. Signals that would end the program end the wait instead.
class Screen {
 public:
  Screen();
  Screen(const Screen&) = delete;
  Screen& operator=(const Screen&) = delete;
  ~Screen();

  // What does not fit is cut off.
  void show(std::string text);

  // False if the user has asked to leave.
  bool wait(Duration time);

 private:
  std::optional<termios> saved_;
  sigset_t usual_signals_{};
  UniqueFd signals_;
  std::string shown_;
};

}  // namespace sw::ctl
