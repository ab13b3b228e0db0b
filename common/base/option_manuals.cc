#include "common/base/option_manuals.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <boost/algorithm/string/replace.hpp>

namespace sw {
namespace {

using boost::algorithm::replace_all_copy;

std::string roff(const std::string& text) {
  return replace_all_copy(replace_all_copy(text, "\\", "\\e"), "-", "\\-");
}

std::string help_with_default(const OptionTable::Spec& option) {
  return option.default_value.empty() ? option.help
                                      : fmt::format("{} (default: {})", option.help, option.default_value);
}

std::vector<std::string> verbs_of(const ProgramDescription& program) {
  std::vector<std::string> verbs;
  verbs.reserve(program.commands.size());
  for (const OptionTable::Command& command : program.commands) verbs.push_back(command.name);
  return verbs;
}

// The options whose value's name starts so, as a pattern of the shell's `case`.
std::string options_taking(const ProgramDescription& program, std::string_view kind) {
  std::vector<std::string> names;
  for (const OptionTable::Spec& option : program.options) {
    if (!option.value_name.empty() && option.value_name.starts_with(kind)) names.push_back("--" + option.name);
  }
  return names.empty() ? "--none" : fmt::format("{}", fmt::join(names, " | "));
}

}  // namespace

std::string man_page(const ProgramDescription& program, std::string page) {
  std::string commands;
  for (const auto& [name, operands, help] : program.commands) {
    commands += fmt::format(".TP\n\\fB{}\\fR\n\\&{}\n",
                            roff(operands.empty() ? name : fmt::format("{} {}", name, operands)), roff(help));
  }
  std::string options;
  for (const OptionTable::Spec& option : program.options) {
    const std::string value = option.value_name.empty() ? "" : " \\fI" + roff(option.value_name) + "\\fR";
    options +=
        fmt::format(".TP\n\\fB{}\\fR{}\n\\&{}\n", roff("--" + option.name), value, roff(help_with_default(option)));
  }
  boost::algorithm::replace_first(page, ".\\\" COMMANDS\n", commands);
  boost::algorithm::replace_first(page, ".\\\" OPTIONS\n", options);
  return page;
}

std::string bash_completion(const ProgramDescription& program) {
  constexpr std::string_view kScript = R"sh({0}() {{
  local word=$2 option=$3
  # bash splits --name=value into three words.
  [[ $option != = ]] || option=${{COMP_WORDS[COMP_CWORD - 2]}}
  COMPREPLY=()
  case $option in
    {1}) compopt -o dirnames 2>/dev/null ;;
    {2}) compopt -o default 2>/dev/null ;;
    {3}) ;;
    *) mapfile -t COMPREPLY < <(compgen -W '{4}' -- "$word") ;;
  esac
}}
complete {5}-F {0} {6}
)sh";
  std::vector<std::string> words = verbs_of(program);
  for (const OptionTable::Spec& option : program.options) words.push_back("--" + option.name);
  return fmt::format(kScript, "_" + replace_all_copy(program.names.front(), "-", "_"), options_taking(program, "DIR"),
                     options_taking(program, "FILE"), options_taking(program, ""), fmt::join(words, " "),
                     program.commands.empty() ? "" : "-o default ", fmt::join(program.names, " "));
}

std::string zsh_completion(const ProgramDescription& program) {
  std::vector<std::string> lines = {"_arguments"};
  if (!program.commands.empty()) {
    lines.push_back(fmt::format("'1:command:({})' '*:file:_files'", fmt::join(verbs_of(program), " ")));
  }
  for (const OptionTable::Spec& option : program.options) {
    std::string help = help_with_default(option);
    for (const auto& [plain, quoted] : {std::pair("[", "\\["), std::pair("]", "\\]"), std::pair("'", "'\\''")}) {
      boost::algorithm::replace_all(help, plain, quoted);
    }
    const std::string& value = option.value_name;
    const char* const action = value.starts_with("DIR") ? "_files -/" : value.starts_with("FILE") ? "_files" : " ";
    lines.push_back(value.empty() ? fmt::format("'--{}[{}]'", option.name, help)
                                  : fmt::format("'*--{}=[{}]:{}:{}'", option.name, help,
                                                replace_all_copy(value, ":", "\\:"), action));
  }
  return fmt::format("#compdef {}\n{}\n", fmt::join(program.names, " "), fmt::join(lines, " \\\n  "));
}

}  // namespace sw
