#pragma once

#include "client/file/chunk_cache.h"
#include "client/file/write_back.h"

namespace sw::sharing {

// What a daemon moves data with, by HTTP and in little memory. The references must outlive it.
struct DataPath {
  static constexpr std::uint64_t kChunkSize = 64 * kKiB;

  DataPath(Filer& filer, HttpClient& http, Duration retry_time)
      : volumes(filer, {}, system_clock()),
        needles(http, *scratch_pool, VolumeAccess::kDirect, filer, env.keyring),
        fetcher(volumes, needles, Error{Errc::kUnsupported, "RDMA disabled"}, retry_time, env),
        uploader(filer, volumes, needles, {}, retry_time, env) {}

  Env env;
  const std::unique_ptr<BufferPool> scratch_pool = *BufferPool::create(kMiB);
  const std::unique_ptr<BufferPool> read_pool = *BufferPool::create(4 * kMiB);
  const std::unique_ptr<BufferPool> write_pool = *BufferPool::create(4 * kMiB);
  VolumeDirectory volumes;
  HttpNeedles needles;
  Fetcher fetcher;
  ClusterSource source{fetcher};
  ChunkCache cache{source, *read_pool, env};
  Uploader uploader;
  WriteBack write_back{uploader, *write_pool, kChunkSize};
};

}  // namespace sw::sharing
