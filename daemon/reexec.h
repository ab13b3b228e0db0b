#pragma once

#include <filesystem>
#include <span>

#include "daemon/handover/bundle.h"
#include "daemon/settings/configuration.h"
#include "daemon/signals.h"

namespace sw {

// The exit status that asks systemd to start the next daemon.
inline constexpr int kRestartStatus = 75;

// Starts the program that takes this one's mount over, with the same command line. For the main thread.
class Reexec {
 public:
  // Both must outlive it, and a null pointer must follow `command_line`, as in argv.
  Reexec(std::span<const char* const> command_line, handover::Bundle& bundle);

  // The options of the daemon before this one.
  Result<Configuration> earlier_configuration() const;

  // Fails if the inherited FUSE mount can't be served with these.
  Status check(const Settings& settings) const;

  // For the next daemon.
  void save(const Configuration& configuration);

  // Has the installed program say whether it could take over, while this one goes on serving. kInterrupted if the
  // daemon is told to end first.
  Status try_successor(Signals& signals) const;

  // How that program says yes.
  static void pass_trial();

  // These replace this process, and return only if that fails. The second is for a daemon that has inherited a mount
  // and can't start, and runs the last one that served.
  Error become_successor() const;
  Error become_predecessor() const;

 private:
  void prepare_exec() const;

  const std::span<const char* const> command_line_;
  handover::Bundle& bundle_;
  std::filesystem::path program_;
  handover::SavedSetup setup_;
  handover::Slot slot_;
};

}  // namespace sw
