#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string_view>

#include "common/base/result.h"

namespace sw {

// Translates user or group ids between this host and the filer. An id that is not listed stays as it is.
// Safe from any thread once nothing more is added.
class IdMap {
 public:
  // Adds "LOCAL:FILER[,LOCAL:FILER...]".
  Status add(std::string_view text);

  std::uint32_t to_filer(std::uint32_t id) const { return translate(to_filer_, id); }
  std::uint32_t to_local(std::uint32_t id) const { return translate(to_local_, id); }

 private:
  using Pairs = std::map<std::uint32_t, std::uint32_t>;

  static std::uint32_t translate(const Pairs& pairs, std::uint32_t id) {
    const auto found = pairs.find(id);
    return found == pairs.end() ? id : found->second;
  }

  Pairs to_filer_;
  Pairs to_local_;
};

// What to show for S3's objects and their directories, in place of the gateway's own user and modes.
struct ObjectAccess {
  std::optional<std::uint32_t> uid;
  std::optional<std::uint32_t> gid;
  std::optional<std::uint16_t> file_mode;
  std::optional<std::uint16_t> directory_mode;
};

struct Owners {
  IdMap users;
  IdMap groups;
  ObjectAccess objects;
};

}  // namespace sw
