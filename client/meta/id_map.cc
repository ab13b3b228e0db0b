#include "client/meta/id_map.h"

#include "common/base/parse.h"

namespace sw {

Status IdMap::add(std::string_view text) {
  constexpr std::uint64_t kMaxId = 0xfffffffe;
  for (const std::string& pair : split_list(text)) {
    const auto ids = split_list(pair, ':');
    if (ids.size() != 2)
      return fail(Errc::kInvalid, "'{}' is not a pair of ids; write LOCAL:FILER, such as 1000:2000", pair);
    SW_ASSIGN(const auto local, parse_number(ids[0], 0, kMaxId));
    SW_ASSIGN(const auto filer, parse_number(ids[1], 0, kMaxId));
    if (!to_filer_.emplace(local, filer).second || !to_local_.emplace(filer, local).second) {
      return fail(Errc::kInvalid, "'{}' maps an id that is already mapped; give each id once", pair);
    }
  }
  return {};
}

}  // namespace sw
