// POSIX access control lists. They are stored as Linux hands them over, under the names of its extended attributes,
// which is also what `weed mount` does.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "client/meta/entry.h"
#include "common/base/result.h"

namespace sw {

inline constexpr std::string_view kAccessAcl = "system.posix_acl_access";
inline constexpr std::string_view kDefaultAcl = "system.posix_acl_default";

inline bool is_acl(std::string_view xattr_name) {
  return xattr_name == kAccessAcl || xattr_name == kDefaultAcl;
}

class Acl {
 public:
  // kInvalid unless it has Linux's format, and entries for the owner, the group and others.
  static Result<Acl> parse(std::string_view bytes);
  std::string bytes() const;

  // Whether it says more than a mode can.
  bool is_extended() const { return entries_.size() > 3; }

  // The nine bits that stand for it in a mode. The group's are the mask's, if there is one.
  std::uint16_t permissions() const;
  void set_permissions(std::uint16_t permissions);

  using Translate = std::function<std::uint32_t(std::uint32_t)>;
  void translate_ids(const Translate& user, const Translate& group);

 private:
  struct Rule {
    std::uint16_t tag = 0;
    std::uint16_t rights = 0;
    std::uint32_t id = 0;
  };

  // Where the rule's rights are in a mode, or -1.
  int shift_of(const Rule& rule) const;
  bool has(std::uint16_t tag) const;

  std::vector<Rule> entries_;
};

// Empty if there is none. `name` is one of the two above.
std::string_view acl_of(const Metadata& metadata, std::string_view name);

// Each of these keeps the mode and the access ACL in step.
void set_access_acl(Metadata& metadata, const Acl& acl);
void set_permissions(Metadata& metadata, std::uint16_t permissions);

// For something new, which has the mode that was asked for. The umask applies only if `parent` has no default ACL.
Status inherit_acl(Metadata& created, const Metadata& parent, std::uint16_t umask);

}  // namespace sw
