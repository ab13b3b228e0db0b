#include <doctest/doctest.h>

#include "daemon/frontend/fuse/wire.h"

namespace sw::fuse {
namespace {

std::uint64_t flags_in_reply_to(std::uint64_t offered) {
  struct {
    fuse_in_header header;
    fuse_init_in init;
  } request{
      .init = {.flags = static_cast<std::uint32_t>(offered), .flags2 = static_cast<std::uint32_t>(offered >> 32)}};
  fuse_init_out reply{};
  complete_init_reply(std::as_bytes(std::span(&request, 1)), reply);
  return std::uint64_t{reply.flags2} << 32 | reply.flags;
}

TEST_CASE("the reply to INIT asks for SYNCFS only where the kernel offers it") {
  constexpr std::uint64_t kSyncfs = std::uint64_t{1} << 43;
  CHECK(flags_in_reply_to(UINT64_MAX) == (FUSE_PARALLEL_DIROPS | FUSE_INIT_EXT | kSyncfs));
  CHECK(flags_in_reply_to(~kSyncfs) == FUSE_PARALLEL_DIROPS);
  CHECK(flags_in_reply_to(~std::uint64_t{FUSE_INIT_EXT}) == FUSE_PARALLEL_DIROPS);
}

}  // namespace
}  // namespace sw::fuse
