#pragma once

#include <span>
#include <string>
#include <vector>

#include "common/base/result.h"

namespace sw::helper {

// The command line that mount(8) and umount(8) give their helpers. Flags may come before or after the operands.
struct Arguments {
  std::vector<std::string> operands;
  std::string switches;         // the letters of the flags that take no value
  std::string options;          // every -o, joined
  std::string type;             // -t
  std::string mount_namespace;  // -N

  // `known_switches` is like "sfnv". --help and --version count as the switches h and V.
  static Result<Arguments> parse(std::span<const std::string> words, std::string_view known_switches);

  bool has(char letter) const { return switches.find(letter) != std::string::npos; }
};

}  // namespace sw::helper
