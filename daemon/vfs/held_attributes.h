#pragma once

#include <map>
#include <optional>
#include <string>

#include "client/meta/entry.h"

namespace sw {

// Attributes that the maker of a file has set before its first commit, and that go with that commit. Each applies only
// where nobody else has changed that attribute meanwhile.
struct HeldAttributes {
  template <typename T>
  struct Field {
    std::optional<std::pair<T, T>> from_and_to;

    // `shown` is the value with this field applied.
    void set(const T& shown, const T& wanted) {
      from_and_to = {from_and_to && from_and_to->second == shown ? from_and_to->first : shown, wanted};
    }
    void apply_to(T& value) const {
      if (from_and_to && value == from_and_to->first) value = from_and_to->second;
    }
    void take_from(T& value) const {
      if (from_and_to && value == from_and_to->second) value = from_and_to->first;
    }
  };

  Timestamp changed;
  Field<std::uint16_t> permissions;
  Field<std::uint32_t> uid;
  Field<std::uint32_t> gid;
  Field<Timestamp> accessed;
  std::map<std::string, std::string> new_xattrs;

  void apply_to(Metadata& metadata) const {
    permissions.apply_to(metadata.permissions);
    uid.apply_to(metadata.uid);
    gid.apply_to(metadata.gid);
    accessed.apply_to(metadata.accessed);
    metadata.xattrs.insert(new_xattrs.begin(), new_xattrs.end());
  }

  // Undoes apply_to, except for the xattrs, which are held only once.
  void take_from(Metadata& metadata) const {
    permissions.take_from(metadata.permissions);
    uid.take_from(metadata.uid);
    gid.take_from(metadata.gid);
    accessed.take_from(metadata.accessed);
  }
};

}  // namespace sw
