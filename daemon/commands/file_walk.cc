#include "daemon/commands/file_walk.h"

#include <set>

#include "common/base/interrupt.h"

namespace sw {

// It holds one page at a time, and the names of the directories that are still to come.
Status FileWalk::run(const FilerPath& path, const Visit& visit) {
  std::vector<std::pair<FilerPath, std::string>> to_list;  // each directory, and the name to go on after
  const auto take = [&](const FilerPath& at, const Entry& entry) -> Status {
    if (entry.metadata.kind == FileKind::kDirectory) to_list.emplace_back(at, "");
    if (entry.metadata.kind != FileKind::kRegular) return {};
    ++files_;
    return visit(at, entry);
  };
  SW_ASSIGN(const Entry top,
            path.is_root() ? Entry{.metadata = {.kind = FileKind::kDirectory}} : client_.filer().lookup(path));
  SW_TRY(take(path, top));
  while (!to_list.empty()) {
    const auto [directory, after] = std::move(to_list.back());
    to_list.pop_back();
    SW_ASSIGN(const DirectoryPage page, client_.filer().list(directory, {.after = after}));
    if (page.more && !page.entries.empty()) to_list.emplace_back(directory, page.entries.back().name);
    for (const Entry& entry : page.entries) {
      if (check_name(entry.name) && !is_hidden_name(entry.name)) SW_TRY(take(directory.child(entry.name), entry));
    }
    SW_TRY(report());
  }
  return {};
}

Result<std::vector<FileWalk::Piece>> FileWalk::pieces_of(const Content& content) const {
  SW_ASSIGN(const auto map, FileReader(content, client_.fetcher(), client_.cache()).chunk_map());
  std::set<const Chunk*> seen;
  std::vector<Piece> pieces;
  for (const ChunkMap::Extent& extent : map->extents({0, content.size})) {
    if (seen.insert(extent.chunk).second) pieces.push_back({*extent.chunk, extent.visible_in_chunk});
  }
  return pieces;
}

Status FileWalk::report(telemetry::Json details) {
  if (current_interrupt().stop_requested()) return interrupted_error();
  const Instant now = client_.env().clock.now();
  if (now < next_report_) return {};
  next_report_ = now + std::chrono::milliseconds(200);
  details["files"] = files_;
  return progress_(details);
}

}  // namespace sw
