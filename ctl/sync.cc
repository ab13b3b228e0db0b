#include "ctl/commands.h"
#include "ctl/paths.h"

namespace sw::ctl {

// Like sync(1), it prints nothing if all is well.
Result<bool> sync_mounts(const Arguments& given) {
  return ask_about_each(given, "sync", Json::object(),
                        [](const std::string& /*path*/, const Json& /*report*/) { return std::string(); });
}

}  // namespace sw::ctl
