#include "daemon/ops/explainer.h"

#include "common/base/interrupt.h"

namespace sw {

using ops::Json;

Result<Json> Explainer::explain(const FilerPath& path, bool recursive) {
  Entry entry{.metadata = {.kind = FileKind::kDirectory}};
  if (!path.is_root()) {
    SW_ASSIGN(entry, cluster_.filer.lookup(path));
  }
  Json report = {{"path", path.str()}};
  if (entry.metadata.kind != FileKind::kDirectory) {
    SW_TRY(add_file(entry.content, &(report["chunks"] = Json::array())));
    report["size"] = entry.content.size;
  } else if (recursive) {
    SW_TRY(add_tree(path));
  } else {
    return Error{Errc::kIsDirectory, "it is a folder; add -r to total it"};
  }
  report["files"] = files_;
  report["chunk_count"] = chunks_;
  report["eligible_bytes"] = eligible_bytes_;
  report["ineligible_bytes"] = other_bytes_;
  return report;
}

// It holds one page for each level.
Status Explainer::add_tree(const FilerPath& top) {
  std::vector<std::pair<FilerPath, std::string>> to_list{{top, ""}};  // each folder, and the name to go on after
  while (!to_list.empty()) {
    const auto [folder, after] = std::move(to_list.back());
    to_list.pop_back();
    SW_ASSIGN(const DirectoryPage page, cluster_.filer.list(folder, {.after = after}));
    if (page.more && !page.entries.empty()) to_list.emplace_back(folder, page.entries.back().name);
    for (const Entry& entry : page.entries) {
      if (!check_name(entry.name) || is_hidden_name(entry.name)) continue;
      if (entry.metadata.kind == FileKind::kDirectory) to_list.emplace_back(folder.child(entry.name), "");
      if (entry.metadata.kind == FileKind::kRegular) SW_TRY(add_file(entry.content, nullptr));
    }
    SW_TRY(show_life());
  }
  return {};
}

Status Explainer::add_file(const Content& content, Json* listed) {
  ++files_;
  if (!content.inline_bytes.empty()) other_bytes_["kept in the filer"] += content.inline_bytes.size();
  const auto map = FileReader(content, cluster_.transport, cluster_.cache).chunk_map();
  if (map.failed_with(Errc::kInterrupted) || (!map && listed != nullptr)) return map.error();
  if (!map) {
    other_bytes_[content.remote_only ? "in remote storage" : "unreadable"] += content.size;
    return {};
  }
  std::set<const Chunk*> seen;
  for (const ChunkMap::Extent& extent : (*map)->extents({0, content.size})) {
    const Chunk& chunk = *extent.chunk;
    if (!seen.insert(&chunk).second) continue;
    SW_TRY(show_life());
    const bool lists = listed != nullptr && listed->size() < kMostChunksListed;
    const std::string reason = verdict_on(chunk, !lists);
    ++chunks_;
    (reason.empty() ? eligible_bytes_ : other_bytes_[reason]) += extent.visible_in_chunk;
    if (!lists) continue;
    std::set<std::string> servers;
    const auto replicas = volumes_.replicas(chunk.id);
    for (std::size_t place = 0; replicas && place < replicas->size(); ++place)
      servers.insert((*replicas)[place].address.str());
    listed->push_back({{"file_id", chunk.id.str()},
                       {"offset", chunk.range.offset},
                       {"size", chunk.range.length},
                       {"servers", servers},
                       {"eligible", reason.empty()},
                       {"reason", reason}});
  }
  return {};
}

// Empty if it comes by RDMA.
std::string Explainer::verdict_on(const Chunk& chunk, bool by_volume) {
  if (const char* obstacle = rdma_ineligibility(chunk)) return obstacle;
  if (by_volume && eligible_volumes_.contains(chunk.id.volume)) return "";
  if (!volumes_.replicas(chunk.id)) return "no server has the volume";
  if (const Status tried = cluster_.transport.try_rdma(chunk, pool_); !tried) return tried.error().message;
  eligible_volumes_.insert(chunk.id.volume);
  return "";
}

// Which also shows whether anybody still waits.
Status Explainer::show_life() {
  if (current_interrupt().stop_requested()) return interrupted_error();
  const Instant now = cluster_.clock.now();
  if (now < next_sign_of_life_) return {};
  next_sign_of_life_ = now + std::chrono::milliseconds(200);
  return progress_({{"files", files_}});
}

}  // namespace sw
