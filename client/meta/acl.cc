#include "client/meta/acl.h"

#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>

#include <algorithm>
#include <boost/endian/conversion.hpp>

namespace sw {
namespace {

constexpr std::uint16_t kAccessBits = 0777;
constexpr std::uint16_t kRights = ACL_READ | ACL_WRITE | ACL_EXECUTE;

}  // namespace

Result<Acl> Acl::parse(std::string_view bytes) {
  const Error malformed{Errc::kInvalid, "that is not an access control list"};
  const auto* const data = reinterpret_cast<const unsigned char*>(bytes.data());
  if (bytes.size() % sizeof(posix_acl_xattr_entry) != sizeof(posix_acl_xattr_header)) return malformed;
  if (boost::endian::load_little_u32(data) != POSIX_ACL_XATTR_VERSION) return malformed;
  Acl acl;
  for (std::size_t at = sizeof(posix_acl_xattr_header); at < bytes.size(); at += sizeof(posix_acl_xattr_entry)) {
    acl.entries_.push_back({boost::endian::load_little_u16(data + at), boost::endian::load_little_u16(data + at + 2),
                            boost::endian::load_little_u32(data + at + 4)});
  }
  if (!acl.has(ACL_USER_OBJ) || !acl.has(ACL_GROUP_OBJ) || !acl.has(ACL_OTHER)) return malformed;
  return acl;
}

std::string Acl::bytes() const {
  std::string bytes(sizeof(posix_acl_xattr_header) + entries_.size() * sizeof(posix_acl_xattr_entry), '\0');
  auto* at = reinterpret_cast<unsigned char*>(bytes.data());
  boost::endian::store_little_u32(at, POSIX_ACL_XATTR_VERSION);
  at += sizeof(posix_acl_xattr_header);
  for (const Rule& rule : entries_) {
    boost::endian::store_little_u16(at, rule.tag);
    boost::endian::store_little_u16(at + 2, rule.rights);
    boost::endian::store_little_u32(at + 4, rule.id);
    at += sizeof(posix_acl_xattr_entry);
  }
  return bytes;
}

bool Acl::has(std::uint16_t tag) const {
  return std::ranges::find(entries_, tag, &Rule::tag) != entries_.end();
}

int Acl::shift_of(const Rule& rule) const {
  if (rule.tag == ACL_USER_OBJ) return 6;
  if (rule.tag == ACL_MASK || (rule.tag == ACL_GROUP_OBJ && !has(ACL_MASK))) return 3;
  return rule.tag == ACL_OTHER ? 0 : -1;
}

std::uint16_t Acl::permissions() const {
  std::uint16_t permissions = 0;
  for (const Rule& rule : entries_) {
    if (const int shift = shift_of(rule); shift >= 0) permissions |= (rule.rights & kRights) << shift;
  }
  return permissions;
}

void Acl::set_permissions(std::uint16_t permissions) {
  for (Rule& rule : entries_) {
    if (const int shift = shift_of(rule); shift >= 0) rule.rights = (permissions >> shift) & kRights;
  }
}

void Acl::translate_ids(const Translate& user, const Translate& group) {
  for (Rule& rule : entries_) {
    if (rule.tag == ACL_USER) rule.id = user(rule.id);
    if (rule.tag == ACL_GROUP) rule.id = group(rule.id);
  }
}

std::string_view acl_of(const Metadata& metadata, std::string_view name) {
  const auto found = metadata.xattrs.find(name);
  return found == metadata.xattrs.end() ? std::string_view() : found->second;
}

void set_access_acl(Metadata& metadata, const Acl& acl) {
  metadata.permissions = (metadata.permissions & ~kAccessBits) | acl.permissions();
  metadata.xattrs.erase(std::string(kAccessAcl));
  if (acl.is_extended()) metadata.xattrs.emplace(kAccessAcl, acl.bytes());
}

void set_permissions(Metadata& metadata, std::uint16_t permissions) {
  metadata.permissions = permissions;
  auto acl = Acl::parse(acl_of(metadata, kAccessAcl));
  if (!acl) return;
  acl->set_permissions(permissions);
  set_access_acl(metadata, *acl);
}

Status inherit_acl(Metadata& created, const Metadata& parent, std::uint16_t umask) {
  if (created.kind == FileKind::kSymlink) return {};
  const std::string_view inherited = acl_of(parent, kDefaultAcl);
  if (inherited.empty()) {
    created.permissions &= ~umask;
    return {};
  }
  auto acl = Acl::parse(inherited);
  if (!acl) return fail(Errc::kIo, "a directory's default ACL is damaged; remove it with setfacl -k");
  acl->set_permissions(acl->permissions() & created.permissions);
  set_access_acl(created, *acl);
  if (created.kind == FileKind::kDirectory) created.xattrs.emplace(kDefaultAcl, inherited);
  return {};
}

}  // namespace sw
