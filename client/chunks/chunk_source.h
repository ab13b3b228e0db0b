#pragma once

#include "client/chunks/fetcher.h"

namespace sw {

// Where the bytes of chunks that are not in memory come from. Safe from any thread.
class ChunkSource {
 public:
  virtual ~ChunkSource() = default;

  // As Fetcher::read.
  virtual Status read(const ChunkRead& request, Buffer& destination) = 0;
};

class ClusterSource final : public ChunkSource {
 public:
  explicit ClusterSource(Fetcher& fetcher) : fetcher_(fetcher) {}

  Status read(const ChunkRead& request, Buffer& destination) override { return fetcher_.read(request, destination); }

 private:
  Fetcher& fetcher_;
};

}  // namespace sw
