#include "exporter/needle_index.h"

#include <algorithm>
#include <utility>

#include "exporter/big_endian.h"

namespace sw::exporter {
namespace {

constexpr std::size_t kLowOffsetAt = 8;
constexpr std::size_t kHighOffsetAt = 12;
constexpr std::size_t kSizeAt = 13;
constexpr std::uint64_t kOffsetUnit = 8;

constexpr std::size_t kRecordsPerRead = 1024;

// A batch may have to move the whole table, so batches grow with it. Deletions are swept out at the same share.
constexpr std::size_t kMinBatchSize = 16'384;
constexpr std::size_t kShare = 32;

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
  if (records > kMaxRecords) return fail(Errc::kCorrupt, "the index has more than {} records", kMaxRecords);
  if (records < records_seen_) return Error{Errc::kCorrupt, "the index was truncated"};
  if (records_seen_ > 0) {
    Change last;
    SW_TRY(read_changes(idx, records_seen_ - 1, {&last, 1}));
    if (last.record != last_seen_) return Error{Errc::kCorrupt, "the index was rewritten"};
  }

  // After a failed write the volume server cuts the .dat back, and puts other needles where indexed ones were.
  const std::uint64_t taken_up_to = highest_.offset;
  PageArray<Change> batch;
  while (records_seen_ < records) {
    SW_TRY(batch.resize(
        std::min<std::uint64_t>(records - records_seen_, std::max(kMinBatchSize, table_.size() / kShare))));
    SW_TRY(read_changes(idx, records_seen_, batch));
    for (const Change& change : batch) {
      const auto location = change.record.location();
      if (!location) continue;
      if (location->offset <= taken_up_to) return Error{Errc::kCorrupt, "a needle's place was used again"};
      highest_ = std::max(highest_, *location);
    }
    records_seen_ += batch.size();
    last_seen_ = batch[batch.size() - 1].record;
    SW_TRY(absorb(batch));
  }
  return {};
}

std::optional<NeedleLocation> NeedleIndex::find(NeedleId id) const {
  const Record* const found = std::ranges::lower_bound(table_, id, {}, &Record::id);
  return found != table_.end() && found->id() == id ? found->location() : std::nullopt;
}

std::uint64_t NeedleIndex::indexed_end() const {
  return highest_.offset == 0 ? 0 : highest_.offset + NeedleHeader::kSize + highest_.body_size;
}

Status NeedleIndex::read_changes(const ReadOnlyFile& idx, std::uint64_t first, std::span<Change> out) const {
  constexpr std::size_t kSizeWidth = sizeof(Record) - kSizeAt;
  std::array<std::byte, kRecordsPerRead * sizeof(Record)> buffer;
  Bytes unparsed;
  for (std::size_t i = 0; i < out.size(); ++i, unparsed = unparsed.subspan(width_)) {
    if (unparsed.empty()) {
      const MutableBytes piece = MutableBytes(buffer).first(std::min(kRecordsPerRead, out.size() - i) * width_);
      SW_TRY(idx.read((first + i) * width_, piece));
      unparsed = piece;
    }
    Change& change = out[i];
    change.position = static_cast<std::uint32_t>(first + i);
    std::ranges::copy(unparsed.first<kSizeAt>(), change.record.bytes.begin());
    if (width_ < sizeof(Record)) change.record.bytes[kHighOffsetAt] = {};
    std::ranges::copy(unparsed.first(width_).last<kSizeWidth>(), change.record.bytes.begin() + kSizeAt);
  }
  return {};
}

Status NeedleIndex::absorb(std::span<Change> changes) {
  const auto order = [](const Change& change) { return std::pair(change.record.id(), change.position); };
  if (!std::ranges::is_sorted(changes, {}, order)) std::ranges::sort(changes, {}, order);
  const std::span<const Change> added = update_known(changes);
  if (deletions_ > table_.size() / kShare) SW_TRY(drop_deletions());
  return insert(added);
}

// Applies the last change of each id that the table has. Returns those of the live needles that it lacks, which it
// moves to the front.
std::span<NeedleIndex::Change> NeedleIndex::update_known(std::span<Change> sorted) {
  std::size_t unknown = 0;
  Record* known = table_.begin();
  for (std::size_t i = 0; i < sorted.size(); ++i) {
    const Record record = sorted[i].record;
    if (i + 1 < sorted.size() && sorted[i + 1].record.id() == record.id()) continue;
    known = std::ranges::lower_bound(known, table_.end(), record.id(), {}, &Record::id);
    if (known != table_.end() && known->id() == record.id()) {
      if (!known->location()) --deletions_;
      if (!record.location()) ++deletions_;
      *known = record;
    } else if (record.location()) {
      sorted[unknown++].record = record;
    }
  }
  return sorted.first(unknown);
}

// From the back, in place. A master hands ids out in order, so as a rule few records move.
Status NeedleIndex::insert(std::span<const Change> sorted) {
  std::size_t unmoved = table_.size();
  SW_TRY(table_.resize(unmoved + sorted.size()));
  for (std::size_t left = sorted.size(); left > 0; --left) {
    const Record& record = sorted[left - 1].record;
    for (; unmoved > 0 && table_[unmoved - 1].id() > record.id(); --unmoved) {
      table_[unmoved + left - 1] = table_[unmoved - 1];
    }
    table_[unmoved + left - 1] = record;
  }
  return {};
}

Status NeedleIndex::drop_deletions() {
  const auto dropped = std::ranges::remove_if(table_, [](const Record& record) { return !record.location(); });
  deletions_ = 0;
  return table_.resize(table_.size() - dropped.size());
}

}  // namespace sw::exporter
