#include "client/meta/path.h"

#include <algorithm>

namespace sw {

Result<FilerPath> FilerPath::parse(std::string_view text) {
  FilerPath path;
  while (!text.empty()) {
    const std::string_view name = text.substr(0, text.find('/'));
    text.remove_prefix(std::min(name.size() + 1, text.size()));
    if (name.empty()) continue;
    if (const Status valid = check_name(name); !valid) {
      return fail(valid.error().code, "{}; give a plain path such as /projects/vision", valid.error().message);
    }
    path = path.child(name);
  }
  return path;
}

FilerPath FilerPath::child(std::string_view name) const {
  FilerPath path = *this;
  if (!is_root()) path.text_ += '/';
  path.text_ += name;
  return path;
}

FilerPath FilerPath::parent() const {
  FilerPath path;
  if (const auto slash = text_.rfind('/'); slash != 0) path.text_ = text_.substr(0, slash);
  return path;
}

std::string_view FilerPath::name() const {
  return std::string_view(text_).substr(text_.rfind('/') + 1);
}

bool FilerPath::within(const FilerPath& directory) const {
  const std::size_t length = directory.text_.size();
  return directory.is_root() ||
         (text_.starts_with(directory.text_) && (text_.size() == length || text_[length] == '/'));
}

std::string_view FilerPath::relative_to(const FilerPath& directory) const {
  return std::string_view(text_).substr(directory.is_root() ? 1 : directory.text_.size() + 1);
}

FilerPath FilerPath::moved(const FilerPath& from, const FilerPath& to) const {
  FilerPath path = to;
  path.text_ += text_.substr(from.text_.size());
  return path;
}

Status check_name(std::string_view name) {
  if (name.size() > kMaxNameLength) return fail(Errc::kNameTooLong, "a name may have {} bytes at most", kMaxNameLength);
  if (name.empty() || name == "." || name == ".." || name.find_first_of(std::string_view("/\0", 2)) != name.npos) {
    return fail(Errc::kInvalid, "'{}' can't be the name of a file or directory", name);
  }
  if (!is_utf8(name)) return fail(Errc::kBadEncoding, "SeaweedFS stores only names that are UTF-8");
  return {};
}

}  // namespace sw
