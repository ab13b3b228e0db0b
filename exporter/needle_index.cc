#include "exporter/needle_index.h"

#include <algorithm>
#include <iterator>

#include "exporter/big_endian.h"

namespace sw::exporter {
namespace {

constexpr std::size_t kLowOffsetAt = 8;
constexpr std::size_t kHighOffsetAt = 12;
constexpr std::size_t kSizeAt = 13;
constexpr std::uint64_t kOffsetUnit = 8;

constexpr std::uint64_t kRecordsPerRead = 1 << 20;
constexpr std::size_t kMostRecent = 8192;

}  // namespace

std::optional<IndexWidth> infer_index_width(const ReadOnlyFile& idx, const ReadOnlyFile& dat) {
  std::array<std::byte, static_cast<std::size_t>(IndexWidth::kLargeDisk)> first{};
  if (!idx.read(0, MutableBytes(first).first(static_cast<std::size_t>(IndexWidth::kStandard)))) return std::nullopt;
  if (!idx.read(0, first)) return IndexWidth::kStandard;
  const auto header = NeedleHeader::read(dat, load_big_endian<std::uint32_t>(first, kLowOffsetAt) * kOffsetUnit);
  const bool only_wide_fits = header && header->body_size == load_big_endian<std::uint32_t>(first, kSizeAt) &&
                              header->body_size != load_big_endian<std::uint32_t>(first, kHighOffsetAt);
  return only_wide_fits ? IndexWidth::kLargeDisk : IndexWidth::kStandard;
}

NeedleId NeedleIndex::Record::id() const {
  return NeedleId{load_big_endian<std::uint64_t>(bytes, 0)};
}

std::optional<NeedleLocation> NeedleIndex::Record::location() const {
  const std::uint64_t units = std::uint64_t{load_big_endian<std::uint8_t>(bytes, kHighOffsetAt)} << 32 |
                              load_big_endian<std::uint32_t>(bytes, kLowOffsetAt);
  const auto size = load_big_endian<std::uint32_t>(bytes, kSizeAt);
  if (units == 0 || static_cast<std::int32_t>(size) < 0) return std::nullopt;
  return NeedleLocation{units * kOffsetUnit, size};
}

Status NeedleIndex::catch_up(const ReadOnlyFile& idx, std::uint64_t size) {
  const std::uint64_t records = size / width_;
  if (records > kMostRecords) return fail(Errc::kCorrupt, "the index has more than {} records", kMostRecords);
  if (records < records_seen_) return Error{Errc::kCorrupt, "the index was truncated"};
  if (records_seen_ > 0) {
    SW_ASSIGN(const Run last, read_records(idx, records_seen_ - 1, 1));
    if (last.front() != last_seen_) return Error{Errc::kCorrupt, "the index was rewritten"};
  }

  // After a failed write the volume server cuts the .dat back, and puts other needles where indexed ones were.
  const std::uint64_t taken_up_to = highest_offset_;
  while (records_seen_ < records) {
    SW_ASSIGN(const Run run, read_records(idx, records_seen_, std::min(records - records_seen_, kRecordsPerRead)));
    for (const Record& record : run) {
      const auto location = record.location();
      if (!location) continue;
      if (location->offset <= taken_up_to) return Error{Errc::kCorrupt, "a needle's place was used again"};
      highest_offset_ = std::max(highest_offset_, location->offset);
    }
    records_seen_ += run.size();
    last_seen_ = run.back();
    absorb(run);
  }
  return {};
}

std::optional<NeedleLocation> NeedleIndex::find(NeedleId id) const {
  for (const Run* run : {&recent_, &settled_}) {
    const auto found = std::ranges::lower_bound(*run, id, {}, &Record::id);
    if (found != run->end() && found->id() == id) return found->location();
  }
  return std::nullopt;
}

Result<NeedleIndex::Run> NeedleIndex::read_records(const ReadOnlyFile& idx, std::uint64_t first,
                                                   std::uint64_t count) const {
  constexpr std::size_t kSizeWidth = sizeof(Record) - kSizeAt;
  std::vector<std::byte> stored(count * width_);
  SW_TRY(idx.read(first * width_, stored));
  Run run(count);
  for (std::size_t i = 0; i < count; ++i) {
    const Bytes record = Bytes(stored).subspan(i * width_, width_);
    std::ranges::copy(record.first(width_ - kSizeWidth), run[i].bytes.begin());
    std::ranges::copy(record.last(kSizeWidth), run[i].bytes.begin() + kSizeAt);
  }
  return run;
}

// The last record of each id, sorted by id.
NeedleIndex::Run NeedleIndex::latest_of(const Run& in_log_order) {
  std::vector<std::pair<NeedleId, std::size_t>> order(in_log_order.size());
  for (std::size_t i = 0; i < order.size(); ++i) order[i] = {in_log_order[i].id(), i};
  std::ranges::sort(order);
  Run latest;
  latest.reserve(order.size());
  for (const auto& [id, position] : order) {
    if (!latest.empty() && latest.back().id() == id) latest.pop_back();
    latest.push_back(in_log_order[position]);
  }
  return latest;
}

void NeedleIndex::absorb(const Run& in_log_order) {
  recent_ = merge(recent_, latest_of(in_log_order));
  if (recent_.size() <= kMostRecent) return;
  settled_ = merge(settled_, std::exchange(recent_, {}));
  std::erase_if(settled_, [](const Record& record) { return !record.location(); });
  if (settled_.capacity() > settled_.size() + settled_.size() / 8) settled_.shrink_to_fit();
}

NeedleIndex::Run NeedleIndex::merge(const Run& older, const Run& newer) {
  Run merged;
  merged.reserve(older.size() + newer.size());
  std::ranges::set_union(newer, older, std::back_inserter(merged),
                         [](const Record& a, const Record& b) { return a.id() < b.id(); });
  return merged;
}

}  // namespace sw::exporter
