#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "common/base/result.h"
#include "common/base/unique_fd.h"

namespace sw::host {

using Command = std::vector<std::string>;

// Another program. It gets no descriptors or environment of ours but its extras, and may outlive this. For one thread
// at a time.
class Child {
 public:
  struct Extras {
    std::vector<std::string> variables;                    // NAME=value
    std::vector<std::pair<std::string, int>> descriptors;  // named to it by kDescriptorsVariable

    // The number under which the child would find one more descriptor.
    int next_number() const { return STDERR_FILENO + 1 + static_cast<int>(descriptors.size()); }
  };

  // Keeps what it prints, for `complaint`.
  static Result<Child> start(const Command& command, const Extras& extras = {});

  static Result<Child> start_logging(const Command& command, int log, const Extras& extras);

  // In a session of its own and in "/", with its output going to `log`.
  static Result<Child> start_daemon(const Command& command, int log);

  // Its exit status, or 128 plus the signal; nothing while it runs.
  std::optional<int> poll();
  int wait();
  pid_t pid() const { return pid_; }
  void signal(int number) const;

  // What it has printed.
  std::string complaint() const;

 private:
  static Result<Child> spawn(Command command, int output, bool detached, Extras extras);
  std::optional<int> reap(int flags);

  pid_t pid_ = 0;
  std::optional<int> status_;
  UniqueFd output_;
};

// Runs it to its end. A failure's message is what it printed.
Status run(const Command& command);

}  // namespace sw::host
