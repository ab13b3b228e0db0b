#include "client/meta/odd_keys.h"

#include <vector>

#include "common/base/log.h"

namespace sw {
namespace {

// filer.sync and filer.backup normalise the path of each removal, and then remove recursively whatever is there. For
// such a name, that is something outside the directory.
bool escapes_on_replicas(std::string_view name) {
  return name.empty() || name == ".." || name.find('/') != name.npos;
}

Result<std::uint64_t> count_odd_keys(Filer& filer, const FilerPath& directory) {
  std::uint64_t count = 0;
  for (std::vector pending{directory}; !pending.empty();) {
    const FilerPath current = std::move(pending.back());
    pending.pop_back();
    ListQuery query{.limit = 16};  // the first entry nearly always ends the search
    for (bool more = true; more; query.limit = ListQuery().limit) {
      SW_ASSIGN(const DirectoryPage page, filer.list(current, query));
      for (const Entry& entry : page.entries) {
        if (current == directory && check_name(entry.name)) return fail(Errc::kNotEmpty, "{} is not empty", directory);
        if (escapes_on_replicas(entry.name)) {
          log::warning(
              "not removing {}, since removing its key '{}' would make filer.sync empty another directory on a "
              "replica; "
              "if there is no replica, use `fs.rm -r` in weed shell",
              current, entry.name);
          return fail(Errc::kNotEmpty, "{} is not empty", directory);
        }
        if (entry.metadata.kind == FileKind::kDirectory) pending.push_back(current.child(entry.name));
        query.after = entry.name;
        ++count;
      }
      more = page.more;
    }
  }
  return count;
}

}  // namespace

Status remove_with_odd_keys(Filer& filer, Transaction& transaction, const FilerPath& directory) {
  SW_ASSIGN(const std::uint64_t count, count_odd_keys(filer, directory));
  SW_TRY(transaction.check());
  if (count == 0) return transaction.remove(directory);
  log::warning("removing {} with {} entries whose names no path can hold", directory, count);
  return transaction.remove_recursively(directory);
}

}  // namespace sw
