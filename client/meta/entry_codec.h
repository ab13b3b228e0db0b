// Between the filer's messages and our types. Private to this directory.
#pragma once

#include "client/meta/capabilities.h"
#include "client/meta/entry.h"
#include "client/meta/id_map.h"
#include "proto/filer.pb.h"

namespace sw {

struct StoredEntry {
  filer_pb::Entry message;
  std::uint64_t fingerprint = 0;  // of its content
  bool from_create = false;       // rather than from a lookup or an update
};

// Never fails: an entry with a bad chunk list can still be listed and removed, so it is only marked as damaged.
Entry decode_entry(const filer_pb::Entry& message, const Owners& owners);

// For an entry that may be written back.
Entry decode_and_keep(filer_pb::Entry&& message, const Owners& owners, bool from_create = false);

// If the content has changed, everything that described the old bytes is dropped.
filer_pb::Entry encode_entry(const Entry& entry, std::string_view name, const Owners& owners);

// Has the filer refuse the update if its entry is no longer `entry.stored`, as far as it can tell.
void expect_unchanged(const Entry& entry, FilerCapabilities filer, filer_pb::UpdateEntryRequest& request);

// The same for a delete, when only the metadata is at hand. It may also be refused though nothing has changed.
void expect_unchanged(const Metadata& known, FilerCapabilities filer, filer_pb::DeleteEntryRequest& request);

}  // namespace sw
