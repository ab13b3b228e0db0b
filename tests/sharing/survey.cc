#include "tests/sharing/survey.h"

#include "client/file/file_reader.h"
#include "common/base/retry.h"
#include "daemon/vfs/types.h"

namespace sw::sharing {
namespace {

using Entries = std::map<std::string, Entry>;

Status collect(Filer& filer, const FilerPath& directory, const std::string& prefix, Entries& entries) {
  return for_each_entry(filer, directory, {}, [&](const Entry& entry) -> Status {
    if (is_hidden_name(entry.name)) return fail(Errc::kUnavailable, "{} has been left behind", entry.name);
    entries[prefix + entry.name] = entry;
    if (entry.metadata.kind != FileKind::kDirectory) return {};
    return collect(filer, directory.child(entry.name), prefix + entry.name + "/", entries);
  });
}

Result<File> file_at(const std::string& path, const Entries& entries, DataPath& data) {
  const Entry& entry = entries.at(path);
  const std::string& link = entry.metadata.hard_link_id;
  std::vector<std::string> names;
  for (const auto& [name, other] : entries) {
    if (link.empty() ? name == path : other.metadata.hard_link_id == link) names.push_back(name);
  }
  if (names.size() != entry.metadata.links) {
    return fail(Errc::kUnavailable, "{} has {} names, and counts {}", path, names.size(), entry.metadata.links);
  }
  auto bytes = FileReader(entry.content, data.fetcher, data.cache).read_checked({0, entry.content.size});
  if (!bytes) return fail(Errc::kIo, "cannot read {}: {}", path, bytes.error().message);
  return File{*std::move(bytes), names.front(), !link.empty()};
}

}  // namespace

Result<Tree> survey_filer(Filer& filer, DataPath& data, const FilerPath& directory, Duration timeout) {
  return retry_unavailable(system_clock(), timeout, [&]() -> Result<Tree> {
    Entries entries;
    SW_TRY(collect(filer, directory, "", entries));
    Tree tree;
    for (const auto& [path, entry] : entries) {
      std::optional<File>& file = tree[path];
      if (entry.metadata.kind == FileKind::kDirectory) continue;
      SW_ASSIGN(file, file_at(path, entries, data));
    }
    return tree;
  });
}

}  // namespace sw::sharing
