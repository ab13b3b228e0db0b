#include "client/meta/capabilities.h"

#include <utility>

namespace sw {

FilerCapabilities FilerCapabilities::of_version(int major, int minor) {
  const auto since = [version = std::pair(major, minor)](int first_major, int first_minor) {
    return version >= std::pair(first_major, first_minor);
  };
  return {.reports_removals = since(4, 18),
          .assigns_inodes = since(4, 21),
          .rename_keeps_creation_time = since(4, 21),
          .compares_chunks = since(4, 41),
          .compares_entries = since(4, 48),
          .compares_on_delete = since(4, 53),
          .retries_assignments = since(4, 37),
          .sends_heartbeats = since(4, 28),
          .allows_equal_stream_names = since(4, 41),
          .ends_streams_for_new_peers = since(4, 47),
          .proxy_parses_query = since(4, 36),
          .proxy_takes_filer_tokens = since(4, 46),
          .folds_short_lists = since(4, 45),
          .copies_manifests = since(4, 53)};
}

}  // namespace sw
