#include "daemon/commands/explainer.h"

#include "daemon/commands/optimizer.h"

namespace sw {

using telemetry::Json;

Result<Json> Explainer::explain(const FilerPath& path, bool recursive) {
  Entry entry{.metadata = {.kind = FileKind::kDirectory}};
  if (!path.is_root()) {
    SW_ASSIGN(entry, client_.filer().lookup(path));
  }
  Json report = {{"path", path.str()}};
  if (entry.metadata.kind != FileKind::kDirectory) {
    SW_TRY(add_file(entry.content, &(report["chunks"] = Json::array())));
    report["size"] = entry.content.size;
  } else if (recursive) {
    SW_TRY(walk_.run(path,
                     [this](const FilerPath& /*file*/, const Entry& file) { return add_file(file.content, nullptr); }));
  } else {
    return Error{Errc::kIsDirectory, "it is a directory; add -r to total it"};
  }
  report["files"] = entry.metadata.kind == FileKind::kDirectory ? walk_.files() : 1;
  report["chunk_count"] = chunks_;
  report["eligible_bytes"] = eligible_bytes_;
  report["ineligible_bytes"] = other_bytes_;
  report["optimizable_bytes"] = optimizable_bytes_;
  if (client_.disk_cache() != nullptr) report["cached_bytes"] = cached_bytes_;
  return report;
}

Status Explainer::add_file(const Content& content, Json* listed) {
  if (!content.inline_bytes.empty()) other_bytes_["kept in the filer"] += content.inline_bytes.size();
  const auto pieces = walk_.pieces_of(content);
  if (pieces.failed_with(Errc::kInterrupted) || (!pieces && listed != nullptr)) return pieces.error();
  if (!pieces) {
    other_bytes_[content.remote_only ? "in remote storage" : "unreadable"] += content.size;
    return {};
  }
  for (const auto& [chunk, visible] : *pieces) {
    SW_TRY(walk_.report());
    const bool lists = listed != nullptr && listed->size() < kMaxChunksListed;
    const std::string reason = verdict_on(chunk, !lists);
    ++chunks_;
    (reason.empty() ? eligible_bytes_ : other_bytes_[reason]) += visible;
    if (client_.disk_cache() != nullptr && client_.disk_cache()->holds(chunk)) cached_bytes_ += visible;
    // To learn of block sums takes a question for each chunk, which a tree is spared.
    if (lists || chunk.compressed) {
      const auto helps = Optimizer::would_help(client_.fetcher(), chunk, Fetcher::Retry::kNo);
      optimizable_bytes_ += helps && *helps ? visible : 0;
    }
    if (!lists) continue;
    std::set<std::string> servers;
    const auto replicas = client_.volumes().replicas(chunk.id);
    for (std::size_t index = 0; replicas && index < replicas->size(); ++index)
      servers.insert((*replicas)[index].address.str());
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
  if (!client_.volumes().replicas(chunk.id)) return "no server has the volume";
  if (const Status tried = client_.fetcher().try_rdma(chunk, client_.read_pool()); !tried) return tried.error().message;
  eligible_volumes_.insert(chunk.id.volume);
  return "";
}

}  // namespace sw
