#include "common/security/security_file.h"

#include <toml++/toml.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <vector>

#include "common/base/parse.h"
#include "common/base/small_file.h"

namespace sw {
namespace {

namespace fs = std::filesystem;

// toml++ recurses once for each part of a dotted key, without a limit.
constexpr std::ptrdiff_t kMaxDots = 4096;

std::string variable(const std::string& name) {
  const char* const value = std::getenv(name.c_str());  // NOLINT(concurrency-mt-unsafe): nothing sets variables
  return value == nullptr ? "" : value;
}

fs::path first_usual_place() {
  std::vector<fs::path> directories = {".", "/usr/local/etc/seaweedfs", "/etc/seaweedfs"};
  if (const fs::path home = variable("HOME"); !home.empty())
    directories.insert(directories.begin() + 1, home / ".seaweedfs");
  for (const fs::path& directory : directories) {
    std::error_code hidden;
    if (fs::exists(directory / "security.toml", hidden))
      return fs::absolute(directory / "security.toml").lexically_normal();
  }
  return {};
}

}  // namespace

Result<SecurityFile> SecurityFile::find(std::string_view choice) {
  if (lowercase(choice) == "none") return SecurityFile();
  const fs::path path = choice.empty() ? first_usual_place() : fs::path(choice);
  if (path.empty()) return SecurityFile();
  const auto text = read_small_file(path);
  if (!text) {
    return fail(Errc::kInvalid, "{}; let this user read it, or name another file, or none, with --security",
                text.error().message);
  }
  return parse(*text, path);
}

Result<SecurityFile> SecurityFile::parse(std::string_view text, fs::path path) {
  if (std::ranges::count(text, '.') > kMaxDots) {
    return fail(Errc::kInvalid, "{} has over {} dots; shorten it", path.string(), kMaxDots);
  }
  toml::table root;
  try {
    root = toml::parse(text);
  } catch (const toml::parse_error& problem) {
    return fail(Errc::kInvalid, "{}:{}: this is not TOML; compare it with `weed scaffold -config=security`",
                path.string(), problem.source().begin.line);
  }

  SecurityFile file;
  file.path_ = std::move(path);
  std::vector<std::pair<std::string, const toml::table*>> tables = {{"", &root}};
  while (!tables.empty()) {
    const auto [prefix, table] = tables.back();
    tables.pop_back();
    for (const auto& [name, node] : *table) {
      const std::string key = prefix + lowercase(name.str());
      if (node.is_table()) tables.emplace_back(key + ".", node.as_table());
      if (node.is_string()) file.values_[key] = node.as_string()->get();
      if (node.is_integer()) file.values_[key] = std::to_string(node.as_integer()->get());
      if (node.is_boolean()) file.values_[key] = node.as_boolean()->get() ? "true" : "false";
    }
  }
  return file;
}

std::string SecurityFile::value(std::string_view key) const {
  std::string name = "WEED_";
  for (const char letter : key) name += letter == '.' ? '_' : static_cast<char>(std::toupper(letter));
  if (std::string set = variable(name); !set.empty()) return set;
  const auto found = values_.find(key);
  return found == values_.end() ? "" : found->second;
}

}  // namespace sw
