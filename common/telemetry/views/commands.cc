#include "common/telemetry/views/commands.h"

namespace sw::telemetry {

Result<Json> Commands::run(const std::string& name, const Json& arguments, const Progress& progress) const {
  const auto found = handlers_.find(name);
  if (found == handlers_.end()) return fail(Errc::kUnsupported, "this daemon has no command '{}'", name);
  const Progress unheard = [](const Json& /*part*/) { return Status(); };
  try {
    return found->second({arguments, progress ? progress : unheard});
  } catch (const Json::exception& problem) {
    return fail(Errc::kInvalid, "wrong arguments for {}: {}", name, problem.what());
  }
}

Result<Json> done(const Status& outcome) {
  SW_TRY(outcome);
  return Json::object();
}

}  // namespace sw::telemetry
