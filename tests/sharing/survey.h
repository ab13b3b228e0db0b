#pragma once

#include "tests/sharing/data_path.h"
#include "tests/sharing/history.h"

namespace sw::sharing {

// What the cluster holds below a directory. A file that lists a freed needle, or has a wrong count of links, is an
// error. So is a hidden name, which also counts as a link, unless it goes within `timeout`.
Result<Tree> survey_filer(Filer& filer, DataPath& data, const FilerPath& directory, Duration timeout);

}  // namespace sw::sharing
