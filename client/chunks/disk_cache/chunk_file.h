// One chunk's file: its plain bytes, its name's digest, a CRC32C for each block, and zeros up to a whole block.
// The bytes stay out of the page cache, which holds them already as pages of the mounted file.
#pragma once

#include <cstdint>

#include "client/chunks/disk_cache/chunk_name.h"
#include "common/base/bytes.h"
#include "common/base/result.h"

namespace sw::disk_cache {

inline constexpr std::size_t kBlock = 4096;

std::uint64_t file_size_for(std::uint64_t chunk_length);

// `image` has the file's size, and starts with the chunk. Fills in the rest.
void complete_image(const ChunkName& name, std::uint64_t chunk_length, MutableBytes image);

// Waits for the disk, but does not sync: whatever a crash leaves fails the checks.
Status write_image(int fd, Bytes image);

// Fills `out` from `offset` in the chunk, reading and checking only the blocks that this touches. After a failure
// `out` holds anything.
Status read_checked(int fd, const ChunkName& name, std::uint64_t chunk_length, std::uint64_t offset, MutableBytes out);

}  // namespace sw::disk_cache
