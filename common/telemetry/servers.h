// What this process has moved to and from each volume server, by which transport, and why. Safe from any thread.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>

#include "common/base/host_port.h"
#include "common/seaweed/file_id.h"
#include "common/telemetry/grace.h"
#include "common/telemetry/io_counters.h"

namespace sw::telemetry {

// Beyond these many, the rest are counted together as "others".
inline constexpr std::size_t kMaxServers = 1024;
inline constexpr std::size_t kMaxFallbackReasons = 64;

enum class Way { kRdmaRead, kHttpRead, kHttpWrite };

// One try at moving a needle's bytes, from its creation until end(). The server's address must last as long.
class Attempt {
 public:
  Attempt(const HostPort& server, Way way, const FileId& id, std::uint64_t bytes)
      : server_(server), way_(way), id_(id), bytes_(bytes) {}

  Instant began() const { return began_; }

  // Null stands for success.
  void end(const Error* failure) const;

  template <typename T>
  Result<T> end_with(Result<T> outcome) const {
    end(outcome ? nullptr : &outcome.error());
    return outcome;
  }

 private:
  const HostPort& server_;
  const Way way_;
  const FileId id_;
  const std::uint64_t bytes_;
  const Instant began_ = std::chrono::steady_clock::now();
};

// How reads from a server travel just now.
struct Path {
  bool rdma = false;
  std::string why;
};

void note_path(const HostPort& server, Path path);

// What keeps RDMA from every server, with the cure; empty for nothing.
void note_rdma_obstacle(std::string why);
std::string rdma_obstacle();

// The bytes of the gzipped chunks that were read, and of those whose lack of block sums made a range cost all of them.
void count_optimizable(std::uint64_t bytes);
std::uint64_t optimizable_bytes();

// While it holds, no read tries RDMA.
telemetry::Grace& grace();

struct ServerTotals {
  telemetry::IoTotals rdma_read;
  telemetry::IoTotals http_read;
  telemetry::IoTotals http_write;
  Path path;
};

std::map<std::string, ServerTotals> server_totals();

// A read that goes by HTTP, and the few fixed words that say why.
void count_fallback(std::string_view reason, std::uint64_t bytes);

struct FallbackTotals {
  std::uint64_t reads = 0;
  std::uint64_t bytes = 0;
};

std::map<std::string, FallbackTotals> fallback_totals();
std::string last_fallback_reason();

}  // namespace sw::telemetry
