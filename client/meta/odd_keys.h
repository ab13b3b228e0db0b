// S3 can leave entries whose names no path can hold, such as "." or one with a NUL. A mount does not list them, so it
// takes them along when their directory is removed.
#pragma once

#include "client/meta/transaction.h"

namespace sw {

// For a directory that the filer has refused to remove. kNotEmpty unless it lists as empty.
Status remove_with_odd_keys(Filer& filer, Transaction& transaction, const FilerPath& directory);

}  // namespace sw
