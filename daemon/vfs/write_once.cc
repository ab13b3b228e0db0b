#include "daemon/vfs/write_once.h"

#include <vector>

namespace sw {
namespace {

constexpr std::uint16_t kWriteBits = 0222;

// Rules that can't be understood seal nothing, and stop no rename.
Result<std::shared_ptr<const PathRules>> usable_rules(Filer& filer) {
  auto rules = filer.rules();
  if (rules.failed_with(Errc::kCorrupt)) return std::make_shared<const PathRules>();
  return rules;
}

}  // namespace

Status check_not_retained(Filer& filer, const FilerPath& path, const Metadata& metadata, WallTime now) {
  if (!is_sealed(metadata)) return {};
  if (Timestamp::of(now).seconds < metadata.retained_until) {
    return fail(Errc::kNotPermitted, "{} is under S3 retention", path);
  }
  SW_ASSIGN(const auto rules, filer.rules());
  const auto retention = rules->write_once(path);
  const PathRules::Retention age(Timestamp::of(now).seconds - Timestamp::of(metadata.sealed_at).seconds);
  if (!retention || (*retention != PathRules::Retention() && age > *retention)) return {};
  return fail(Errc::kNotPermitted, "{} is write-once", path);
}

Status check_nothing_retained_below(Filer& filer, const FilerPath& folder, WallTime now) {
  SW_ASSIGN(const auto rules, usable_rules(filer));
  for (std::vector pending{folder}; !pending.empty();) {
    const FilerPath current = std::move(pending.back());
    pending.pop_back();
    if (!rules->write_once_below(current)) continue;
    SW_TRY(for_each_entry(filer, current, {}, [&](const Entry& entry) -> Status {
      const FilerPath path = current.child(entry.name);
      if (entry.metadata.kind == FileKind::kDirectory) pending.push_back(path);
      return check_not_retained(filer, path, entry.metadata, now);
    }));
  }
  return {};
}

Status seal_if_read_only(Filer& filer, const FilerPath& path, Metadata& metadata, WallTime now) {
  if (metadata.kind != FileKind::kRegular || (metadata.permissions & kWriteBits) != 0 || is_sealed(metadata)) return {};
  SW_ASSIGN(const auto rules, usable_rules(filer));
  if (rules->write_once(path)) metadata.sealed_at = now;
  return {};
}

}  // namespace sw
