// SeaweedFS's security.toml, found and overridden as `weed` does it. No error quotes the file, since it holds keys.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include "common/base/result.h"

namespace sw {

class SecurityFile {
 public:
  // `choice` is a path, "none", or empty for the first of SeaweedFS's usual places that has such a file, if any does.
  static Result<SecurityFile> find(std::string_view choice);

  static Result<SecurityFile> parse(std::string_view text, std::filesystem::path path);

  // Of a key in lower case, such as "grpc.client.cert". The variable WEED_GRPC_CLIENT_CERT comes first. Empty if unset.
  std::string value(std::string_view key) const;

  // Empty if there is no file.
  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
  std::map<std::string, std::string, std::less<>> values_;
};

}  // namespace sw
