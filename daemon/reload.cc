#include "daemon/reload.h"

#include <set>

#include "common/base/log_file.h"
#include "daemon/startup.h"

namespace sw {
namespace {

std::vector<std::string> values_of(const OptionValues& options, std::string_view name) {
  std::vector<std::string> values;
  for (const OptionValue& option : options) {
    if (option.name == name) values.push_back(option.value);
  }
  return values;
}

std::set<std::string> changed_options(const OptionValues& before, const OptionValues& after) {
  std::set<std::string> names;
  for (const OptionValue& option : overlay(before, after)) {
    if (values_of(before, option.name) != values_of(after, option.name)) names.insert(option.name);
  }
  return names;
}

// Whatever can fail comes before the first change.
Status apply(const Configuration& running, const Result<Configuration>& reread) {
  SW_TRY(reread);
  SW_TRY(reread->settings.check());
  SW_TRY(read_security(reread->settings));
  log::set_level(reread->settings.log_level);
  for (const std::string& warning : reread->warnings) log::warning("{}", warning);
  for (const std::string& name : changed_options(running.options, reread->options)) {
    if (name != "log-level" && name != "security") log::warning("{} has changed, which takes a restart", name);
  }
  return {};
}

}  // namespace

void reload(const Configuration& running, const Result<Configuration>& reread) {
  if (const Status reopened = log::reopen(); !reopened) log::error("{}", reopened.error().message);
  if (const Status applied = apply(running, reread); !applied) {
    log::error("not reloaded, so the earlier settings stay: {}", applied.error().message);
    return;
  }
  log::info("reloaded");
}

}  // namespace sw
