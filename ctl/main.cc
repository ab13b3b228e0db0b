// sw-rdma-ctl: shows and steers the mounts and exporters of this host.
#include <algorithm>
#include <array>

#include "common/base/log.h"
#include "ctl/answers.h"
#include "ctl/commands.h"
#include "ctl/text.h"

namespace sw::ctl {
namespace {

constexpr std::size_t kAnyNumber = SIZE_MAX;

struct Verb {
  std::string_view name;
  std::string_view operands;
  std::size_t min_operands;
  std::size_t max_operands;
  Command* run;
  std::string_view help;
};

// clang-format off
constexpr std::array<Verb, 15> kVerbs = {{
    {"status", "", 0, 0, status, "Whether each server is read by RDMA, and if not, why; and where the time goes"},
    {"doctor", "", 0, 0, doctor, "Check the whole chain, and name each cure. It also takes the options of sw-rdma-kd"},
    {"top", "", 0, 0, top, "Live throughput, operations, latency, and the busiest files and servers"},
    {"explain", "PATH...", 1, kAnyNumber, explain, "A file's chunks, where they are, and whether each comes by RDMA"},
    {"warm", "PATH...", 1, kAnyNumber, warm, "Read files and trees into the caches"},
    {"optimize", "PATH...", 1, kAnyNumber, optimize, "Rewrite the chunks that are gzipped or lack block sums"},
    {"sync", "PATH...", 1, kAnyNumber, sync_mounts, "Store and sync all that has been written to the mounts of these paths"},
    {"trace", "", 0, 0, trace, "Each operation as it ends"},
    {"sessions", "", 0, 0, sessions, "The RDMA transfers that are under way"},
    {"log-level", "[COMPONENT] [LEVEL]", 0, 2, log_level, "Show the levels, or set one or all until the next reload"},
    {"reload", "", 0, 0, reload, "Read the config and certificates again, and reopen the logs"},
    {"upgrade", "", 0, 0, upgrade, "Hand a mount to the program that is now installed"},
    {"grace", "DURATION", 1, 1, grace, "Use no new lease for this long, so that reads go by HTTP"},
    {"drain", "", 0, 0, drain, "The same until resumed; it returns when no lease remains"},
    {"resume", "", 0, 0, resume, "End a grace period or a drain"},
}};
// clang-format on

std::string summary() {
  Table table("ll");
  for (const Verb& verb : kVerbs) table.add({fmt::format("{} {}", verb.name, verb.operands), std::string(verb.help)});
  return "Shows and steers the SeaweedFS mounts and RDMA exporters of this host. Give one of these commands:\n\n" +
         table.str();
}

Result<bool> run(int argc, const char* const* argv) {
  std::vector<OptionTable::Command> commands;
  commands.reserve(kVerbs.size());
  for (const Verb& verb : kVerbs) {
    commands.push_back({std::string(verb.name), std::string(verb.operands), std::string(verb.help)});
  }
  SW_ASSIGN(const auto given, Arguments::parse(argc, argv, summary(), std::move(commands)));
  if (!given) return true;
  const auto* const verb = std::ranges::find(kVerbs, given->command, &Verb::name);
  if (verb == kVerbs.end()) return fail(Errc::kInvalid, "there is no command '{}'; --help lists them", given->command);
  if (given->operands.size() < verb->min_operands || given->operands.size() > verb->max_operands) {
    return fail(Errc::kInvalid, "write it as: {} {} [--daemon NAME] {}", kProgram, verb->name, verb->operands);
  }
  return verb->run(*given);
}

}  // namespace
}  // namespace sw::ctl

int main(int argc, char** argv) {
  using namespace sw;
  try {
    const Result<bool> well = ctl::run(argc, argv);
    return well ? static_cast<int>(!*well) : log::report_fatal(ctl::kProgram, well.error());
  } catch (const std::exception& problem) {
    return log::report_fatal(ctl::kProgram, ctl::unintelligible(problem));
  }
}
