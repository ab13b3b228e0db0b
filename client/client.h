// A SeaweedFS client as an object: the way to one cluster's names and bytes, with no kernel in sight.
//
// It is three layers, each a directory. meta/ speaks to the filers, and is synchronous. chunks/ moves needles: Fetcher
// reads one by RDMA or HTTP, and Uploader stores one. file/ maps a file's bytes to its chunks: FileReader reads one
// unchanging version through ChunkCache, which fetches ahead, and FileWriter gathers writes into uploads.
//
// Keys, statistics and the clock come from an Env, so that one process can have clients of several clusters. A program
// that only reads needs connect(), open() and read(). A file system builds on the layers themselves.
#pragma once

#include <memory>
#include <stop_token>

#include "client/connect.h"
#include "client/env/env.h"
#include "client/file/file_reader.h"
#include "client/file/write_back.h"
#include "client/options.h"
#include "client/rdma_start.h"

namespace sw {

class DiskCache;

// Safe from any thread.
class Client {
 public:
  // One attempt at each filer. `env` must outlive the client, and have adopted the cluster's keys by now.
  static Result<std::unique_ptr<Client>> connect(Env& env, const ClientOptions& options);

  // The rest of that, for a caller that has waited for a filer itself.
  static Result<std::unique_ptr<Client>> create(Env& env, const ClientOptions& options, std::unique_ptr<Filer> filer,
                                                DirectStarter start_direct = start_rdma);
  ~Client();

  // The version that the file has now. The reader must not outlive the client. `cancel` ends any wait with
  // kInterrupted.
  Result<std::unique_ptr<FileReader>> open(const FilerPath& path, const std::stop_token& cancel = {});

  // Short only at the end of the file. kNotFound if that version's needles have been freed; open the file again.
  static Result<std::size_t> read(FileReader& file, std::uint64_t offset, MutableBytes out,
                                  const std::stop_token& cancel = {});

  Env& env() const;
  const ClientOptions& options() const;
  Filer& filer() const;
  HttpClient& http() const;
  VolumeDirectory& volumes() const;
  Fetcher& fetcher() const;
  ChunkCache& cache() const;
  WriteBack& write_back() const;
  DirectReader* direct_reader() const;  // null if RDMA is off
  DiskCache* disk_cache() const;        // likewise
  BufferPool& read_pool() const;
  BufferPool& write_pool() const;
  BufferPool& scratch_pool() const;

 private:
  struct Parts;

  explicit Client(std::unique_ptr<Parts> parts);

  const std::unique_ptr<Parts> parts_;
};

}  // namespace sw
