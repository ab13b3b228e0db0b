// A program's man page and shell completions, printed from its options so that they can't drift from them.
#pragma once

#include <string>
#include <vector>

#include "common/base/options.h"

namespace sw {

struct ProgramDescription {
  std::vector<std::string> names;  // the program's own, and then any others that it is installed under
  std::vector<OptionTable::Command> commands;
  std::vector<OptionTable::Spec> options;
};

// Fills in the lines `.\" COMMANDS` and `.\" OPTIONS` of a page in roff.
std::string man_page(const ProgramDescription& program, std::string page);

std::string bash_completion(const ProgramDescription& program);
std::string zsh_completion(const ProgramDescription& program);

}  // namespace sw
