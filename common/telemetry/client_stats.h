// What one client has moved to and from each volume server, by which transport and why, what it has waited for, and
// what its caches have spared it. Counting takes no lock that processors share, and nothing here steers a read.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <string>

#include "common/base/host_port.h"
#include "common/seaweed/file_id.h"
#include "common/telemetry/io_counters.h"

namespace sw::telemetry {

enum class Way { kRdmaRead, kHttpRead, kHttpWrite };

enum class Wait { kFiler, kPrepare, kRdmaRead, kHttp, kBuffers };
inline constexpr std::array kWaitNames = {"filer", "prepare", "rdma_read", "http", "buffers"};

enum class Cache { kMemory, kDisk };
inline constexpr std::array kCacheNames = {"memory", "disk"};

// How reads from a server travel just now.
struct Path {
  bool rdma = false;
  std::string why;
};

struct ServerTotals {
  IoTotals rdma_read;
  IoTotals http_read;
  IoTotals http_write;
  Path path;
};

struct FallbackTotals {
  std::uint64_t reads = 0;
  std::uint64_t bytes = 0;
};

struct WaitTotals {
  std::uint64_t count = 0;
  std::uint64_t nanoseconds = 0;
};

struct CacheTotals {
  std::uint64_t hits = 0;
  std::uint64_t misses = 0;
  std::uint64_t hit_bytes = 0;
};

// Safe from any thread.
class ClientStats {
 public:
  // Beyond these many, the rest are counted together as "others".
  static constexpr std::size_t kMaxServers = 1024;
  static constexpr std::size_t kMaxFallbackReasons = 64;

  ClientStats();
  ~ClientStats();

  void count_io(const HostPort& server, Way way, const IoSample& sample);
  void note_path(const HostPort& server, Path path);
  std::map<std::string, ServerTotals> server_totals() const;

  // What keeps RDMA from every server, with the cure; empty for nothing.
  void note_rdma_obstacle(std::string why);
  std::string rdma_obstacle() const;

  // A read that goes by HTTP, and the few fixed words that say why.
  void count_fallback(std::string_view reason, std::uint64_t bytes);
  std::map<std::string, FallbackTotals> fallback_totals() const;
  std::string last_fallback_reason() const;

  // The bytes of the gzipped chunks that were read, and of those whose lack of block sums made a range cost all of
  // them.
  void count_optimizable(std::uint64_t bytes);
  std::uint64_t optimizable_bytes() const;

  void count_wait(Wait on, Duration time);
  WaitTotals totals_of(Wait on) const;

  void count_hit(Cache cache, std::uint64_t bytes);
  void count_miss(Cache cache);
  CacheTotals totals_of(Cache cache) const;

 private:
  struct State;

  const std::unique_ptr<State> state_;
};

// One try at moving a needle's bytes, from its creation until end(). The server's address must last as long.
class Attempt {
 public:
  Attempt(ClientStats& stats, const HostPort& server, Way way, const FileId& id, std::uint64_t bytes)
      : stats_(stats), server_(server), way_(way), id_(id), bytes_(bytes) {}

  Instant began() const { return began_; }

  // Null stands for success.
  void end(const Error* failure) const;

  template <typename T>
  Result<T> end_with(Result<T> outcome) const {
    end(outcome ? nullptr : &outcome.error());
    return outcome;
  }

 private:
  ClientStats& stats_;
  const HostPort& server_;
  const Way way_;
  const FileId id_;
  const std::uint64_t bytes_;
  const Instant began_ = std::chrono::steady_clock::now();
};

// Counts its own lifetime as a wait.
class Waiting {
 public:
  Waiting(ClientStats& stats, Wait on) : stats_(stats), on_(on) {}
  Waiting(const Waiting&) = delete;
  Waiting& operator=(const Waiting&) = delete;
  ~Waiting() { stats_.count_wait(on_, so_far()); }

  Duration so_far() const { return std::chrono::steady_clock::now() - since_; }

 private:
  ClientStats& stats_;
  const Wait on_;
  const Instant since_ = std::chrono::steady_clock::now();
};

}  // namespace sw::telemetry
