// The rules that `fs.configure` gives the filer, each for the paths that start with some text.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "client/meta/path.h"
#include "common/base/result.h"

namespace sw {

class PathRules {
 public:
  // How long a sealed file can't be changed under a write-once (WORM) rule. Zero is for ever.
  using Retention = std::chrono::seconds;

  static FilerPath stored_at() { return FilerPath().child("etc").child("seaweedfs").child("filer.conf"); }

  // `json` is that file's text.
  static Result<PathRules> parse(std::string_view json);

  // Whether a rule goes by part of a name in this directory, so that its files may be stored in different ways.
  bool tell_apart_files_in(const FilerPath& directory) const;

  // Nothing if no write-once rule applies.
  std::optional<Retention> write_once(const FilerPath& file) const;

  // Whether one may apply to something below this directory.
  bool write_once_below(const FilerPath& directory) const;

  // What the filer gives a new file there, and its own manifests for a file without a TTL. Zero for none.
  std::chrono::seconds ttl(const FilerPath& file) const;

 private:
  struct Rule {
    std::string prefix;
    std::optional<bool> write_once;  // unset where it is inherited
    Retention retention{};           // zero where it is inherited
    std::chrono::seconds ttl{};      // likewise
  };

  std::vector<Rule> rules_;  // by prefix, so that each comes after those that it overrides
};

}  // namespace sw
