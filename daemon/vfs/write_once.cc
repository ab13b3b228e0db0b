#include "daemon/vfs/write_once.h"

#include <vector>

#include "client/file/file_reader.h"
#include "common/base/log.h"
#include "common/base/parse.h"

namespace sw {
namespace {

constexpr std::uint16_t kWriteBits = 0222;
constexpr Duration kRulesLifetime = std::chrono::seconds(1);
constexpr std::uint64_t kMaxRulesBytes = 4 * kMiB;

}  // namespace

Status WriteOnce::check(const FilerPath& path, const Metadata& metadata) {
  const std::int64_t now = Timestamp::of(tools_.clock.wall_time()).seconds;
  if (now < metadata.retained_until) return fail(Errc::kNotPermitted, "{} is under S3 retention", path);
  if (metadata.sealed_at == WallTime()) return {};
  SW_ASSIGN(const auto known, rules());
  const auto retention = known ? known->write_once(path) : PathRules::Retention();
  const PathRules::Retention age(now - Timestamp::of(metadata.sealed_at).seconds);
  if (!retention || (*retention != PathRules::Retention() && age > *retention)) return {};
  return fail(Errc::kNotPermitted, "{} is write-once", path);
}

Status WriteOnce::check_below(const FilerPath& directory) {
  SW_ASSIGN(const auto known, rules());
  for (std::vector pending{directory}; known && !pending.empty();) {
    const FilerPath current = std::move(pending.back());
    pending.pop_back();
    if (!known->write_once_below(current)) continue;
    SW_TRY(for_each_entry(filer_, current, {}, [&](const Entry& entry) -> Status {
      const FilerPath path = current.child(entry.name);
      if (entry.metadata.kind == FileKind::kDirectory) pending.push_back(path);
      return check(path, entry.metadata);
    }));
  }
  return {};
}

Result<bool> WriteOnce::seal_if_read_only(const FilerPath& path, Metadata& metadata) {
  if (metadata.kind != FileKind::kRegular || (metadata.permissions & kWriteBits) != 0) return false;
  if (metadata.sealed_at != WallTime()) return false;
  SW_ASSIGN(const auto known, rules());
  if (!known || !known->write_once(path)) return false;
  metadata.sealed_at = tools_.clock.wall_time();
  return true;
}

Result<std::chrono::seconds> WriteOnce::ttl_by_rule(const FilerPath& path) {
  SW_ASSIGN(const auto known, rules());
  return known ? known->ttl(path) : std::chrono::seconds();
}

Result<std::shared_ptr<const PathRules>> WriteOnce::rules() {
  const Instant now = tools_.clock.now();
  if (const MutexLock lock(mutex_); now < rules_expire_at_) return rules_;
  auto read = read_rules();
  if (read.failed_with(Errc::kCorrupt) || read.failed_with(Errc::kNotFound)) {
    log::warning("{}: {}", PathRules::stored_at(), read.error().message);
    read = std::shared_ptr<const PathRules>();
  }
  SW_TRY(read);
  const MutexLock lock(mutex_);
  rules_expire_at_ = now + kRulesLifetime;
  return rules_ = *std::move(read);
}

// `fs.configure` keeps the text in the entry, but a file that was uploaded or written through a mount has chunks.
Result<std::shared_ptr<const PathRules>> WriteOnce::read_rules() {
  auto stored = filer_.lookup(PathRules::stored_at());
  if (stored.failed_with(Errc::kNotFound) || (stored && stored->content.size == 0)) {
    return std::make_shared<const PathRules>();
  }
  SW_TRY(stored);
  const std::uint64_t size = stored->content.size;
  if (size > kMaxRulesBytes)
    return fail(Errc::kCorrupt, "it is over {}; remove some rules", format_size(kMaxRulesBytes));
  FileReader reader(std::move(stored->content), tools_.fetcher, tools_.cache);
  SW_ASSIGN(const std::string text, reader.read_checked({0, size}));
  SW_ASSIGN(PathRules parsed, PathRules::parse(text));
  return std::make_shared<const PathRules>(std::move(parsed));
}

}  // namespace sw
