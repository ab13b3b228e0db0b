#include "daemon/reload.h"

#include "daemon/contact/startup.h"

namespace sw {

// Whatever can fail comes before the first change.
Result<telemetry::Reloaded> reload(const Configuration& running, const Result<Configuration>& reread) {
  SW_TRY(reread);
  SW_TRY(reread->settings.check());
  SW_TRY(read_security(reread->settings));
  log::set_level(reread->settings.log_level);
  for (const std::string& warning : reread->warnings) log::warning("{}", warning);
  return telemetry::warn_of_fixed_options(running.options, reread->options);
}

}  // namespace sw
