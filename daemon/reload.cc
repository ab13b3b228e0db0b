#include "daemon/reload.h"

#include "client/connect.h"

namespace sw {

// Whatever can fail comes before the first change.
Result<telemetry::Reloaded> reload(Env& env, const Configuration& running, const Result<Configuration>& reread) {
  SW_TRY(reread);
  SW_TRY(reread->settings.check());
  SW_TRY(read_security(env, reread->settings.security_file));
  log::set_level(reread->settings.log_level);
  for (const std::string& warning : reread->warnings) log::warning("{}", warning);
  return telemetry::warn_of_fixed_options(running.options, reread->options);
}

}  // namespace sw
