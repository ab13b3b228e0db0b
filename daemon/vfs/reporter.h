#pragma once

#include <deque>
#include <vector>

#include "client/meta/filer.h"
#include "common/base/sharded.h"
#include "daemon/vfs/transfer.h"
#include "daemon/vfs/types.h"

namespace sw {

// Tells the outside world of transfers and commits. It never waits. Safe from any thread.
class Reporter {
 public:
  // `collection` names what is in no bucket. The references must outlive it.
  Reporter(telemetry::Recorder& recorder, const FilerSettings& filer, std::string collection, const Clock& clock)
      : recorder_(recorder), filer_(filer), collection_(std::move(collection)), clock_(clock) {}

  void ended(std::uint64_t handle, const Transfer& transfer, std::optional<std::uint32_t> user, Instant end);
  void committed(const FilerPath& path, std::uint64_t size, std::uint32_t owner);

  // The last few hundred that ended on each processor.
  std::vector<FileActivity> lately_ended() const;

 private:
  FilerPath bucket_of(const FilerPath& path) const;
  std::string name_of(const FilerPath& bucket) const;

  telemetry::Recorder& recorder_;
  const FilerSettings& filer_;
  const std::string collection_;
  const Clock& clock_;
  Sharded<std::deque<FileActivity>, 16> ended_;
};

}  // namespace sw
