#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>

#include "common/base/bytes.h"
#include "common/base/result.h"
#include "common/base/unique_fd.h"

namespace sw::exporter {

// An open regular file that another program may append to, truncate or replace. Safe from any thread.
class ReadOnlyFile {
 public:
  // kNotFound if there is no such file.
  static Result<ReadOnlyFile> open(std::string path);

  const std::string& path() const { return path_; }
  int fd() const { return fd_.get(); }

  // Nothing if the path no longer leads to this file. Our descriptor keeps the inode number from being reused.
  std::optional<std::uint64_t> size_if_in_place() const;

  // Fills `out`, or fails with kCorrupt.
  Status read(std::uint64_t offset, MutableBytes out) const;

  // Whether the range is in the page cache, as far as the kernel lets us see.
  bool in_memory(ByteRange range) const;

  // Starts reading the range into the page cache, without waiting for it.
  void prefetch(ByteRange range) const;

 private:
  ReadOnlyFile(std::string path, UniqueFd fd, dev_t device, ino_t inode)
      : path_(std::move(path)), fd_(std::move(fd)), device_(device), inode_(inode) {}

  std::string path_;
  UniqueFd fd_;
  dev_t device_;
  ino_t inode_;
};

}  // namespace sw::exporter
