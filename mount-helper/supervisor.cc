#include "mount-helper/supervisor.h"

#include <poll.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>

#include "common/base/log.h"
#include "common/base/log_file.h"
#include "common/base/parse.h"
#include "common/base/signal_set.h"
#include "daemon/host/child.h"
#include "daemon/host/descriptors.h"
#include "daemon/host/mount_table.h"
#include "daemon/host/record.h"
#include "mount-helper/waiting.h"

namespace sw::helper {
namespace {

using namespace std::chrono_literals;

// From one start to the next.
constexpr Duration kMinUptime = 1s;

constexpr std::size_t kMaxDescriptors = 8;

struct Notification {
  pid_t sender = 0;
  std::vector<std::string> lines;
  UniqueFd descriptor;

  bool says(std::string_view line) const { return std::ranges::count(lines, line) > 0; }

  std::string descriptor_name() const {
    constexpr std::string_view kKey = "FDNAME=";
    const auto found = std::ranges::find_if(lines, [&](const std::string& line) { return line.starts_with(kKey); });
    return found == lines.end() ? "" : found->substr(kKey.size());
  }
};

// Anybody can send to it, and the kernel says who did.
class NotifySocket {
 public:
  Status open() {
    socket_.reset(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    sockaddr_un address{.sun_family = AF_UNIX};
    auto* const general = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    const int on = 1;
    // With no name, it gets an unused abstract one.
    if (::setsockopt(socket_.get(), SOL_SOCKET, SO_PASSCRED, &on, sizeof on) != 0 ||
        ::bind(socket_.get(), general, sizeof address.sun_family) != 0 ||
        ::getsockname(socket_.get(), general, &size) != 0) {
      return system_error("cannot listen for the daemon", errno);
    }
    variable_ = fmt::format("NOTIFY_SOCKET=@{}", &address.sun_path[1]);
    return {};
  }

  int descriptor() const { return socket_.get(); }
  const std::string& variable() const { return variable_; }

  // Never waits.
  std::optional<Notification> receive() const {
    std::array<char, 4096> text{};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(ucred)) + CMSG_SPACE(sizeof(int))> control{};
    iovec data{text.data(), text.size()};
    // With room for exactly one descriptor, the kernel closes any others.
    msghdr message{.msg_iov = &data,
                   .msg_iovlen = 1,
                   .msg_control = control.data(),
                   .msg_controllen = CMSG_SPACE(sizeof(ucred)) + CMSG_LEN(sizeof(int))};
    const ssize_t length = ::recvmsg(socket_.get(), &message, MSG_CMSG_CLOEXEC);
    if (length < 0) return std::nullopt;
    Notification received{.lines = split_list({text.data(), static_cast<std::size_t>(length)}, '\n')};
    for (cmsghdr* part = CMSG_FIRSTHDR(&message); part != nullptr; part = CMSG_NXTHDR(&message, part)) {
      int first = 0;  // a descriptor, or the process in a ucred
      std::memcpy(&first, CMSG_DATA(part), sizeof first);
      if (part->cmsg_type == SCM_RIGHTS) received.descriptor.reset(first);
      if (part->cmsg_type == SCM_CREDENTIALS) received.sender = first;
    }
    return received;
  }

 private:
  UniqueFd socket_;
  std::string variable_;
};

class Supervisor {
 public:
  Supervisor(std::filesystem::path program, host::Unit unit) : program_(std::move(program)), unit_(std::move(unit)) {}

  Status run() {
    SW_TRY(socket_.open());
    SW_TRY(take_signals());
    for (bool fall_back = false, ever_ready = false;;) {
      const Instant next_start = after(kMinUptime);
      ready_ = false;
      const auto status = run_daemon(fall_back);
      ever_ready |= ready_;
      if (!ever_ready || !host::hold_a_mount(kept_)) return status ? Status() : status.error();
      if (!stopping_) {
        log::warning("{}; starting another",
                     status ? fmt::format("the daemon ended with status {}", *status) : status.error().message);
      }
      while (!stopping_ && system_clock().now() < next_start) wait(nullptr, 50ms);
      if (stopping_) return give_up();
      fall_back = !ready_ && !fall_back && kept_.contains(host::kProgram);
    }
  }

 private:
  Status take_signals() {
    const sigset_t signals = signal_set({SIGTERM, SIGINT, SIGHUP, SIGUSR2, SIGCHLD});
    ::sigprocmask(SIG_BLOCK, &signals, nullptr);
    signals_.reset(::signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
    return signals_ ? Status() : system_error("cannot wait for signals", errno);
  }

  Result<int> run_daemon(bool fall_back) {
    host::Child::Extras extras{.variables = {socket_.variable()}};
    std::string program = program_;
    for (const auto& [name, fd] : kept_) {
      if (fall_back && name == host::kProgram) program = path_through(extras.next_number());
      extras.descriptors.emplace_back(name, fd.get());
    }
    if (fall_back) extras.variables.push_back(fmt::format("{}={}", host::kRoleVariable, host::kFallbackRole));
    SW_ASSIGN(host::Child daemon,
              host::Child::start_logging({program, "--unit=" + unit_.name()}, STDERR_FILENO, extras));
    while (!daemon.poll()) wait(&daemon, -1ms);
    take_notifications(daemon.pid());
    // The daemon may have rotated the log without us.
    std::ignore = log::reopen();
    return daemon.wait();
  }

  // Until something happens. A negative time is no limit.
  void wait(const host::Child* daemon, std::chrono::milliseconds limit) {
    std::array events = {pollfd{.fd = socket_.descriptor(), .events = POLLIN},
                         pollfd{.fd = signals_.get(), .events = POLLIN}};
    ::poll(events.data(), events.size(), static_cast<int>(limit.count()));
    take_notifications(daemon != nullptr ? daemon->pid() : -1);
    for (signalfd_siginfo signal{}; ::read(signals_.get(), &signal, sizeof signal) > 0;) {
      const auto number = static_cast<int>(signal.ssi_signo);
      stopping_ |= number == SIGTERM || number == SIGINT;
      if (number == SIGHUP) std::ignore = log::reopen();
      if (daemon != nullptr && number != SIGCHLD) daemon->signal(number);
    }
  }

  void take_notifications(pid_t daemon) {
    while (auto message = socket_.receive()) {
      if (message->sender != daemon) continue;
      ready_ |= message->says("READY=1");
      if (message->says("FDSTOREREMOVE=1")) kept_.erase(message->descriptor_name());
      if (message->says("FDSTORE=1") && message->descriptor && kept_.size() < kMaxDescriptors) {
        kept_[message->descriptor_name()] = std::move(message->descriptor);
      }
    }
  }

  Status give_up() {
    kept_.clear();
    const auto record = host::read_record(unit_.record_file());
    if (record) host::detach_dead_mount(last_value(record->record.options, "mount").value_or(""));
    return {};
  }

  const std::filesystem::path program_;
  const host::Unit unit_;
  NotifySocket socket_;
  UniqueFd signals_;
  host::NamedDescriptors kept_;
  bool ready_ = false;  // the latest daemon has been
  bool stopping_ = false;
};

}  // namespace

Status supervise(const std::filesystem::path& program, const host::Unit& unit) {
  return Supervisor(program, unit).run();
}

}  // namespace sw::helper
