#pragma once

#include "client/chunks/transport.h"

namespace sw {

// Where the bytes of chunks that are not in memory come from. Safe from any thread.
class ChunkSource {
 public:
  virtual ~ChunkSource() = default;

  // As Transport::read.
  virtual Status read(const ChunkRead& request, Buffer& destination) = 0;
};

class ClusterSource final : public ChunkSource {
 public:
  explicit ClusterSource(Transport& transport) : transport_(transport) {}

  Status read(const ChunkRead& request, Buffer& destination) override { return transport_.read(request, destination); }

 private:
  Transport& transport_;
};

}  // namespace sw
