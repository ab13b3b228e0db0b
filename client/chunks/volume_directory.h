#pragma once

#include <array>
#include <atomic>
#include <map>
#include <memory>
#include <unordered_map>
#include <vector>

#include "client/chunks/http_needles.h"
#include "client/meta/filer.h"
#include "common/base/mutex.h"
#include "common/base/read_mostly.h"
#include "common/base/sharded.h"

namespace sw {

struct Replica {
  HostPort address;
  std::optional<std::uint16_t> grpc_port;  // if the filer named one
  bool elsewhere = false;                  // not in the preferred data centre
  std::uint64_t seed = 0;                  // of its position in each needle's order
};

// The servers to try for one needle, best first.
class Replicas {
 public:
  // Of more than this many, the nearest are used.
  static constexpr std::size_t kMaxCount = 32;

  std::size_t size() const { return all_->size(); }
  const Replica& operator[](std::size_t index) const { return (*all_)[order_[index]]; }

  // How many are as near and as healthy as the first.
  std::size_t equals() const { return equals_; }

  // False if the filer, when last asked, knew of no server or did not answer: the volume may be elsewhere, or nowhere.
  bool confirmed() const { return confirmed_; }

 private:
  friend class VolumeDirectory;

  std::shared_ptr<const std::vector<Replica>> all_;
  std::array<std::uint8_t, kMaxCount> order_{};
  std::size_t equals_ = 0;
  bool confirmed_ = true;
};

// Remembers which servers hold each volume, and which of them have failed lately. Safe from any thread.
class VolumeDirectory {
 public:
  struct Route {
    VolumeAccess access = VolumeAccess::kDirect;
    std::string data_center;  // servers there are preferred
  };

  // `filer` and `clock` must outlive it.
  VolumeDirectory(VolumeLocator& filer, Route route, const Clock& clock);

  // Where to send requests for this server.
  const HostPort& address_of(const VolumeLocation& location) const;

  // Healthy servers come first, and among those the near ones. Among equals the order differs between needles and
  // between mounts, which spreads the load, and is steady for one needle, which keeps its lease in use.
  Result<Replicas> replicas(const FileId& id);

  // The same, if the volume has been seen before. Never waits.
  std::optional<Replicas> known_replicas(const FileId& id) const;

  // The next call for this volume asks the filer again.
  void invalidate(VolumeId volume);

  // Puts the server last for a while.
  void suspect(const HostPort& server);

 private:
  using Servers = std::shared_ptr<const std::vector<Replica>>;

  struct Known {
    Servers servers;
    Instant expires;
    bool confirmed = true;
  };

  Result<Known> look_up(VolumeId volume, Instant now);
  Servers servers_at(std::vector<VolumeLocation> locations) const;
  Replicas in_order(Servers servers, const FileId& id, Instant now) const;

  VolumeLocator& filer_;
  const Route route_;
  const Clock& clock_;
  const std::uint64_t salt_;

  Sharded<std::unordered_map<VolumeId, Known>> volumes_;

  Mutex suspecting_;
  ReadMostly<std::map<HostPort, Instant>> suspected_until_;
  std::atomic<Instant> all_cleared_{Instant::min()};  // the latest of those times
};

}  // namespace sw
