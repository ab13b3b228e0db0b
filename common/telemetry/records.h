// What a daemon tells the outside world of each transfer and each commit.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "common/base/clock.h"

namespace sw::telemetry {

enum class Action { kRead, kWrite };
inline constexpr std::array kActionNames = {"read", "write"};

// All but the first are failures.
enum class Outcome { kSuccess, kFailed, kExpired, kCancelled, kMalformed, kUnauthorised };
inline constexpr std::array kOutcomeNames = {"success", "failed", "expired", "cancelled", "malformed", "unauthorised"};

// Bytes by how they came or went.
struct Moved {
  std::uint64_t rdma = 0;
  std::uint64_t http = 0;
  std::uint64_t disk_cache = 0;

  Moved& operator+=(const Moved& more) {
    rdma += more.rdma;
    http += more.http;
    disk_cache += more.disk_cache;
    return *this;
  }
};

struct TransferRecord {
  Action action{};
  std::string path;  // in the filer; on an exporter, the needle
  std::string bucket;
  std::optional<std::uint32_t> user;
  std::string client;       // on an exporter, its address
  std::uint64_t bytes = 0;  // that the kernel read or wrote
  Moved moved;
  Duration took{};
  Outcome outcome{};
  std::string error;
  WallTime ended;
};

struct CommitRecord {
  std::string bucket;
  std::string key;
  std::uint64_t size = 0;
  std::uint32_t owner = 0;
  WallTime time;
};

// Takes records without waiting. Safe from any thread.
class Recorder {
 public:
  virtual ~Recorder() = default;
  virtual void record(const TransferRecord& transfer) = 0;
  virtual void record(const CommitRecord& commit) = 0;
};

}  // namespace sw::telemetry
