#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/base/clock.h"
#include "common/base/options.h"
#include "common/base/result.h"

namespace sw::ctl {

inline constexpr const char* kProgram = "sw-rdma-ctl";

struct Arguments {
  std::string command;
  std::vector<std::string> operands;
  std::vector<std::string> daemon_options;  // for a doctor that has no daemon to ask

  bool json = false;
  std::string daemon;
  bool all = false;
  bool recursive = false;
  bool dry_run = false;
  Duration interval{};
  std::optional<std::uint64_t> count;
  std::uint64_t jobs = 0;

  // Nothing if it was only a request for help or the version, which has been answered.
  static Result<std::optional<Arguments>> parse(int argc, const char* const* argv, const std::string& summary,
                                                std::vector<OptionTable::Command> commands = {});
};

}  // namespace sw::ctl
