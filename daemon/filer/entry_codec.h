// Between the filer's messages and our types. Private to this folder.
#pragma once

#include "daemon/filer/entry.h"
#include "proto/filer.pb.h"

namespace sw {

// Never fails: an entry with a bad chunk list can still be listed and removed, so it is only marked as damaged.
Entry decode_entry(const filer_pb::Entry& message);

}  // namespace sw
