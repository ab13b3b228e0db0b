#pragma once

#include "client/client.h"
#include "client/file/file_reader.h"
#include "common/telemetry/views/control_socket.h"
#include "daemon/vfs/vfs.h"

namespace sw {

// Goes through the files of a tree for a command of sw-rdma-ctl, straight from the filer. For one thread, whose
// interrupt it heeds.
class FileWalk {
 public:
  using Visit = std::function<Status(const FilerPath&, const Entry&)>;

  // A chunk that supplies some of a file, and how much.
  struct Piece {
    Chunk chunk;
    std::uint64_t visible = 0;
  };

  // The references must outlive it.
  FileWalk(Client& client, const telemetry::Progress& progress) : client_(client), progress_(progress) {}

  // Visits the regular file at `path`, or each one below it, until that fails. It follows no link.
  Status run(const FilerPath& path, const Visit& visit);

  // In the order of the file.
  Result<std::vector<Piece>> pieces_of(const Content& content) const;

  // Sends the count of files and `details` now and then, which also shows whether anybody still waits.
  Status report(telemetry::Json details = telemetry::Json::object());

  std::uint64_t files() const { return files_; }

 private:
  Client& client_;
  const telemetry::Progress& progress_;
  std::uint64_t files_ = 0;
  Instant next_report_;
};

}  // namespace sw
