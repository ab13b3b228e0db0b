// What daemons and the mount helper leave on disk for each other. An upgrade restarts nothing, so the two ends may be
// of different releases: the files carry a version, and a field that is not known is passed over.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "common/base/options.h"
#include "common/base/unique_fd.h"

namespace sw::host {

// What a daemon serves. The helper hands a mount's options to its daemon in the same form.
struct Record {
  enum class Phase { kStarting, kServing, kStopping };

  OptionValues options;
  Phase phase = Phase::kStarting;
  bool from_helper = false;  // and so the helper may replace it
  dev_t device = 0;          // of its FUSE mount
  std::string failure;       // why it ended, if writes were lost

  std::string encode() const;
  static Result<Record> decode(std::string_view text, const std::filesystem::path& origin);
};

struct FoundRecord {
  Record record;
  bool running = false;
  pid_t pid = 0;  // 0 if it is not running, or runs where this process can't see it

  // As a unit or by hand. For the module's daemon, that chooses the module for the host's mounts.
  bool run_by_administrator() const { return running && !record.from_helper; }
};

// kNotFound if there is none. The process that publishes a record must not read it, since that would unlock it.
Result<FoundRecord> read_record(const std::filesystem::path& path);

// The running daemon of the FUSE mount with this device, if it has a unit.
std::optional<FoundRecord> find_fuse_daemon(dev_t device);

inline std::filesystem::path module_record_file(const std::filesystem::path& state_dir) {
  return state_dir / "module.record";
}

// A daemon's own record, which is locked for as long as this lives. The file stays unless it is withdrawn.
class Publication {
 public:
  // With an empty path it does nothing.
  explicit Publication(std::filesystem::path path) : path_(std::move(path)) {}

  Status publish(const Record& record);
  void withdraw();

 private:
  std::filesystem::path path_;
  UniqueFd locked_;
};

}  // namespace sw::host
