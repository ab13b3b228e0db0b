// The commands that are about files, and so go to the daemon of whichever mount a path is on.
#pragma once

#include "ctl/daemons.h"

namespace sw::ctl {

// Adds the path, as that daemon knows it, to `arguments`, and shows the progress on a terminal.
Result<Json> call_about(const std::string& path, const Arguments& given, std::string_view command, Json arguments);

// Prints the answer for each operand: as one JSON object for all, or as `show` has it. False if any gave none, or one
// that counts failures.
using ShowPath = std::function<std::string(const std::string& path, const Json& report)>;
bool ask_about_each(const Arguments& given, std::string_view command, const Json& arguments, const ShowPath& show);

}  // namespace sw::ctl
