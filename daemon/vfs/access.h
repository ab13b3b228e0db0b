#pragma once

#include <sys/stat.h>

#include "client/meta/acl.h"

namespace sw {

// What we know of a caller who opens a file. That leaves out its other groups and its capabilities.
struct Opener {
  bool is_owner = false;
  bool is_in_group = false;  // false if that is not known
  bool writes = false;       // as well as reads
};

inline bool mode_surely_allows(const Metadata& file, Opener opener) {
  const auto allows = [&](int read, int write) {
    return (file.permissions & read) != 0 && (!opener.writes || (file.permissions & write) != 0);
  };
  if (opener.is_owner) return allows(S_IRUSR, S_IWUSR);
  if (file.xattrs.contains(kAccessAcl)) return false;
  return allows(S_IRGRP, S_IWGRP) && (opener.is_in_group || allows(S_IROTH, S_IWOTH));
}

}  // namespace sw
