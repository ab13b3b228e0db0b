#include "ctl/terminal.h"

#include <fmt/core.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>

#include <array>
#include <cstdio>
#include <sstream>

#include "common/base/signal_set.h"

namespace sw::ctl {
namespace {

winsize size_of(int terminal) {
  winsize size{};
  const bool known = ::ioctl(terminal, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 && size.ws_row > 0;
  return known ? size : winsize{.ws_row = 24, .ws_col = 80};
}

}  // namespace

void print(std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);
}

void ProgressLine::show(std::string_view text) {
  if (::isatty(STDERR_FILENO) == 0 || (text.empty() && !shown_)) return;
  shown_ = !text.empty();
  fmt::print(stderr, "\r{}\033[K", text.substr(0, size_of(STDERR_FILENO).ws_col - 1));
}

Screen::Screen() {
  const sigset_t heard = signal_set({SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGWINCH});
  ::sigprocmask(SIG_BLOCK, &heard, &usual_signals_);
  signals_.reset(::signalfd(-1, &heard, SFD_CLOEXEC));
  if (termios modes{}; ::tcgetattr(STDIN_FILENO, &modes) == 0) {
    saved_ = modes;
    modes.c_lflag &= ~static_cast<tcflag_t>(ICANON | ECHO);
    ::tcsetattr(STDIN_FILENO, TCSANOW, &modes);
  }
  print("\033[?1049h\033[?25l\033[?7l");  // the other screen, no cursor, no wrapping
}

Screen::~Screen() {
  print("\033[?7h\033[?25h\033[?1049l");
  if (saved_) ::tcsetattr(STDIN_FILENO, TCSANOW, &*saved_);
  ::sigprocmask(SIG_SETMASK, &usual_signals_, nullptr);
}

void Screen::show(std::string text) {
  shown_ = std::move(text);
  std::istringstream lines(shown_);
  std::string out = "\033[H\033[J";
  std::string line;
  for (int row = 1; row <= size_of(STDOUT_FILENO).ws_row && std::getline(lines, line); ++row) {
    out += fmt::format("\033[{};1H{}", row, line);
  }
  print(out);
}

bool Screen::wait(Duration time) {
  const Instant end = system_clock().now() + time;
  std::array<pollfd, 2> waits{{{signals_.get(), POLLIN, 0}, {saved_ ? STDIN_FILENO : -1, POLLIN, 0}}};
  for (Duration left = time; left > Duration(); left = end - system_clock().now()) {
    if (::poll(waits.data(), waits.size(),
               static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(left).count())) <= 0)
      continue;
    if (signalfd_siginfo signal{}; waits[0].revents != 0 && ::read(signals_.get(), &signal, sizeof signal) > 0) {
      if (signal.ssi_signo != SIGWINCH) return false;
      show(shown_);
    }
    if (char key = 0; waits[1].revents != 0 && (::read(STDIN_FILENO, &key, 1) <= 0 || key == 'q' || key == 'Q'))
      return false;
  }
  return true;
}

}  // namespace sw::ctl
