#include "daemon/commands/cache_filler.h"

namespace sw {

Result<telemetry::Json> survey_disk_cache(DiskCache& cache, Client& client, const FilerPath& path, bool fill,
                                          const telemetry::Progress& progress) {
  constexpr Duration kSettleTimeout = std::chrono::seconds(10);
  cache.wait_until_idle(kSettleTimeout);
  FileWalk walk(client, progress);
  std::uint64_t bytes = 0;
  std::uint64_t held = 0;
  const auto visit = [&](const FilerPath& /*file*/, const Entry& entry) -> Status {
    // Reading has already named a file that can't be read.
    const auto pieces = walk.pieces_of(entry.content);
    if (!pieces) return walk.report();
    for (const FileWalk::Piece& piece : *pieces) {
      const Chunk& chunk = piece.chunk;
      bytes += piece.visible;
      if (fill && bytes <= cache.capacity() && chunk.range.length <= client.cache().max_unit_size()) {
        const Status filled = client.fetcher().with_retries(chunk.id, [&] { return cache.fill(chunk); });
        if (!filled.failed_with(Errc::kNotFound)) SW_TRY(filled);
      }
      held += cache.holds(chunk) ? piece.visible : 0;
      SW_TRY(walk.report());
    }
    return {};
  };
  SW_TRY(walk.run(path, visit));
  return telemetry::Json{{"bytes", bytes}, {"cached_bytes", held}, {"capacity_bytes", cache.capacity()}};
}

}  // namespace sw
