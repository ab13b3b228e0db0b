#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "common/base/result.h"
#include "common/seaweed/file_id.h"
#include "exporter/needle.h"
#include "exporter/page_array.h"
#include "exporter/read_only_file.h"

namespace sw::exporter {

// The size of an .idx record. SeaweedFS's large-disk build has one more byte of offset.
enum class IndexWidth : std::uint8_t { kStandard = 16, kLargeDisk = 17 };

// For a volume whose .vif does not say: the width under which the first record agrees with the .dat. Nothing while the
// index is empty.
std::optional<IndexWidth> infer_index_width(const ReadOnlyFile& idx, const ReadOnlyFile& dat);

// The live needles of one .idx, which is an append-only log, at 17 bytes each. Deleted ones add up to 3%,
// and loading up to a byte a needle or 400 KiB. Not safe for concurrent use.
class NeedleIndex {
 public:
  static constexpr std::uint64_t kMaxRecords = 100'000'000;

  explicit NeedleIndex(IndexWidth width) : width_(static_cast<std::size_t>(width)) {}

  // Takes in the whole records among the first `size` bytes that it has not seen yet. Fails with kCorrupt if the
  // volume has changed in any way but by appending; the index is of no use after that.
  Status catch_up(const ReadOnlyFile& idx, std::uint64_t size);

  // Nothing for a needle that is unknown or deleted.
  std::optional<NeedleLocation> find(NeedleId id) const;

  // Where the body of the last needle that was ever indexed ends; 0 if there was none.
  std::uint64_t indexed_end() const;

  std::size_t memory_used() const { return table_.memory_used(); }

 private:
  // As on disk in the large-disk width.
  struct Record {
    std::array<std::byte, 17> bytes{};

    NeedleId id() const;
    std::optional<NeedleLocation> location() const;  // nothing for a deletion
    bool operator==(const Record&) const = default;
  };

  struct Change {
    Record record;
    std::uint32_t position = 0;  // in the log
  };

  Status read_changes(const ReadOnlyFile& idx, std::uint64_t first, std::span<Change> out) const;
  Status absorb(std::span<Change> changes);
  std::span<Change> update_known(std::span<Change> sorted);
  Status insert(std::span<const Change> sorted);
  Status drop_deletions();

  const std::size_t width_;
  std::uint64_t records_seen_ = 0;
  Record last_seen_;
  NeedleLocation highest_;

  PageArray<Record> table_;  // sorted by id, with one record for each
  std::size_t deletions_ = 0;
};

}  // namespace sw::exporter
