#include "ctl/arguments.h"

#include <algorithm>

#include "common/base/parse.h"

namespace sw::ctl {
namespace {

using namespace std::chrono_literals;

void define(OptionTable& table, Arguments& given) {
  table.add({"json", "", "false", "Print JSON, for scripts"}, given.json, parse_bool);
  table.add({"daemon", "NAME", "", "Only this one: a mount point, module, an exporter's HOST:PORT, or a process id"},
            given.daemon, any_text);
  table.add({"all", "", "false", "Steer every daemon of this host"}, given.all, parse_bool);
  table.add({"recursive", "", "false", "Have explain total a tree; also -r"}, given.recursive, parse_bool);
  table.add({"dry-run", "", "false", "Have optimize only count what it would rewrite"}, given.dry_run, parse_bool);
  table.add({"interval", "DURATION", "1s", "Between the screens of top"}, given.interval,
            [](std::string_view text) { return parse_duration(text, 100ms, 1h); });
  table.add({"count", "N", "", "End top after this many screens, or trace after this many operations"}, given.count,
            [](std::string_view text) { return parse_number(text, 1, UINT64_MAX); });
  table.add({"jobs", "N", "8", "How many reads warm makes at once"}, given.jobs,
            [](std::string_view text) { return parse_number(text, 1, 256); });
}

}  // namespace

Result<std::optional<Arguments>> Arguments::parse(int argc, const char* const* argv, const std::string& summary,
                                                  std::vector<OptionTable::Command> commands) {
  Arguments given;
  OptionTable table(kProgram, summary, std::move(commands));
  define(table, given);

  std::vector<const char*> own = {kProgram};
  bool only_operands = false;
  for (int at = 1; at < argc; ++at) {
    const std::string word = argv[at];
    const std::string name = word.substr(0, word.find('=')).substr(std::min(word.find_first_not_of('-'), word.size()));
    const OptionTable::Spec* const spec = table.find(name);
    const bool value_follows = word.find('=') == std::string::npos && at + 1 < argc;
    if (only_operands || !word.starts_with('-') || word == "-") {
      given.operands.push_back(word);
    } else if (word == "--") {
      only_operands = true;
    } else if (word == "-r" || word == "-R") {
      own.push_back("--recursive");
    } else if (spec == nullptr && name != "help" && name != "h" && name != "version" && !given.operands.empty() &&
               given.operands[0] == "doctor") {
      given.daemon_options.push_back(word);
      if (value_follows && argv[at + 1][0] != '-') given.daemon_options.emplace_back(argv[++at]);
    } else {
      own.push_back(argv[at]);
      if (spec != nullptr && !spec->value_name.empty() && value_follows) own.push_back(argv[++at]);
    }
  }
  if (!given.operands.empty() && given.operands[0] == "help") own.push_back("--help");
  SW_ASSIGN(const auto request, table.parse_command_line(static_cast<int>(own.size()), own.data()));
  if (request == OptionTable::Request::kExit) return std::nullopt;
  given.command = given.operands.empty() ? "status" : lowercase(given.operands.front());
  if (!given.operands.empty()) given.operands.erase(given.operands.begin());
  return given;
}

}  // namespace sw::ctl
