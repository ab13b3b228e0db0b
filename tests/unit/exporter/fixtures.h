// Volume files written as SeaweedFS writes them, and stand-ins for the volume server and the device.
#pragma once

#include <atomic>
#include <filesystem>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include "exporter/exporter.h"
#include "tests/unit/timing.h"

namespace sw::exporter::test {

using namespace std::chrono_literals;

inline constexpr Cookie kCookie{0xc0ffee};
inline constexpr ClientId kClient{7};
inline constexpr WallTime kWrittenAt = FakeClock::kStart;

class FakeVolumeServer final : public VolumeServer {
 public:
  Result<MountedVolume> status_of(VolumeId id) override;

  std::map<VolumeId, MountedVolume> mounted;
  std::set<VolumeId> slow;
  std::optional<Error> failure;
  std::atomic<int> calls = 0;
};

// Keeps a copy of each exposed range, as pinned pages would.
class FakeFabric final : public Fabric {
 public:
  HostPort endpoint() const override { return address; }
  bool copies() const override { return copying; }
  std::size_t max_exposures() const override { return region_limit; }
  Result<std::unique_ptr<Exposure>> expose(const ReadOnlyFile& file, ByteRange range) override;
  bool pages_on_demand() const override { return paging; }
  Result<std::unique_ptr<Exposure>> expose_unpinned(const ReadOnlyFile& file, ByteRange range) override;

  // What a capability gives; nothing once it is revoked.
  std::optional<std::string> read(const Capability& capability) const;
  std::size_t regions() const;
  std::uint64_t peak_pinned() const { return peak_pinned_; }

  HostPort address{"192.0.2.1", 18516};
  std::size_t region_limit = 1000;
  bool paging = false;
  bool copying = false;
  std::function<Status()> while_exposing;
  std::function<void()> after_revoking;

 private:
  class Key;
  static constexpr std::uint64_t kBase = 4096;

  Result<std::unique_ptr<Exposure>> make_key(const ReadOnlyFile& file, ByteRange range, std::uint64_t pinned);

  mutable std::mutex mutex_;
  std::map<std::uint32_t, std::string> live_;
  std::uint32_t last_key_ = 0;
  std::uint64_t pinned_ = 0;
  std::uint64_t peak_pinned_ = 0;
};

class TemporaryDirectory {
 public:
  TemporaryDirectory();
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  ~TemporaryDirectory();

  std::string operator/(const std::string& name) const { return path + "/" + name; }

  std::string path;
};

std::string big_endian(std::uint64_t value, int bytes);
std::string pattern(std::size_t size, unsigned seed = 1);
std::string index_record(std::uint64_t id, std::uint64_t offset, std::uint32_t size, IndexWidth width);
void write_file(const std::string& path, const std::string& bytes);
void append_file(const std::string& path, const std::string& bytes);
void overwrite(const std::string& path, std::uint64_t offset, const std::string& bytes);

struct Format {
  int version = 3;
  IndexWidth width = IndexWidth::kStandard;
  std::uint16_t revision = 0;
};

struct Extras {
  std::uint8_t flags = 0;
  std::uint8_t ttl_minutes = 0;
  bool legacy_crc = false;
};

// Makes new files, with no .vif, in the place of any old ones.
class VolumeWriter {
 public:
  explicit VolumeWriter(const std::string& stem, Format format = {});

  // Returns the offset of the needle's header.
  std::uint64_t put(std::uint64_t id, const std::string& payload, Extras extras = {}) const;
  void remove(std::uint64_t id) const;

  std::string dat;
  std::string idx;

 private:
  Format format_;
};

// An exporter with a device, beside a server that has mounted an empty volume 1.
struct Rig {
  static constexpr VolumeId kVolume{1};
  static constexpr Duration kLease = 10s;
  static constexpr Duration kReadTimeout = 2s;

  explicit Rig(std::uint64_t pin_budget = 64 * kMiB, bool enabled = true, Scope scope = Scope::kNeedle);

  Result<Capability> prepare(const ReadRequest& request, ClientId client = kClient);
  Result<Capability> prepare(std::uint64_t id, std::uint64_t offset = 0, std::uint64_t length = 0);

  // What a READ with a new capability returns, or the refusal's text.
  std::string fetch(std::uint64_t id, std::uint64_t offset = 0, std::uint64_t length = 0);
  void release(const Capability& capability, ClientId client = kClient);

  // Lets time pass, then runs the regular checks.
  void wait(Duration duration = 500ms);

  // How many of this process's descriptors lead into the data directory.
  int open_files() const;

  TemporaryDirectory data;
  TemporaryDirectory more_data;
  TemporaryDirectory index;
  VolumeWriter volume{data / "1"};
  FakeClock clock;
  FakeVolumeServer server;
  std::shared_ptr<FakeFabric> fabric = std::make_shared<FakeFabric>();
  Exporter exporter;
};

}  // namespace sw::exporter::test
