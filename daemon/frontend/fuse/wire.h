// Looking into a request as the kernel sent it.
#pragma once

#include <linux/fuse.h>

#include <cstring>

#include "common/base/bytes.h"

namespace sw::fuse {

// The most that one request reads or writes; libfuse 3.14 allows no more.
inline constexpr std::size_t kMaxTransferSize = kMiB;

// Room for any request, with its headers.
inline constexpr std::size_t kRequestBytes = kMaxTransferSize + 4096;

// All zeros if the request is too short.
template <typename Wire>
Wire read_at(Bytes request, std::size_t offset) {
  Wire value{};
  if (request.size() >= offset + sizeof value) std::memcpy(&value, request.data() + offset, sizeof value);
  return value;
}

inline fuse_in_header header_of(Bytes request) {
  return read_at<fuse_in_header>(request, 0);
}

// Adds what libfuse 3.14 leaves out of its reply to INIT: parallel lookups, and SYNCFS if the kernel offers it.
inline void complete_init_reply(Bytes request, fuse_init_out& reply) {
  constexpr std::uint32_t kHasSyncfs = 1U << (43 - 32);  // FUSE_HAS_SYNCFS, in flags2
  reply.flags |= FUSE_PARALLEL_DIROPS;
  const auto offer = read_at<fuse_init_in>(request, sizeof(fuse_in_header));
  if ((offer.flags & FUSE_INIT_EXT) == 0 || (offer.flags2 & kHasSyncfs) == 0) return;
  reply.flags |= FUSE_INIT_EXT;
  reply.flags2 |= kHasSyncfs;
}

// libfuse knows TMPFILE only from 3.17. It has the form of a CREATE, with a name that no file can have.
inline constexpr std::string_view kTmpfileName = "/";

inline void turn_tmpfile_into_create(MutableBytes request) {
  fuse_in_header header = header_of(request);
  if (header.opcode != FUSE_TMPFILE) return;
  header.opcode = FUSE_CREATE;
  std::memcpy(request.data(), &header, sizeof header);
}

}  // namespace sw::fuse
