// Settings from all their sources: the defaults, then the config file, then flags or mount options.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "daemon/settings/settings.h"

namespace sw {

inline constexpr const char* kDefaultConfigFile = "/etc/seaweedfs-vfs/config";

struct Configuration {
  Settings settings;
  OptionValues options;               // all that was given, less what was overridden
  std::vector<std::string> warnings;  // about the config file

  // Reads no file, and does not call Settings::check.
  static Result<Configuration> of(OptionValues options);

  // `given` on top of the file that its "config" names; failing that, on top of `usual_file` if that exists.
  static Result<Configuration> load(const OptionValues& given, std::string_view usual_file);

  // The same, with the file's text at hand.
  static Result<Configuration> parse(const OptionValues& given, std::string_view text, std::string_view file_name);
};

// The definitions, for their names and defaults. Setting anything through them has no effect.
const OptionTable& known_options();

// The filers and the directory that recorded options name. The others may be of another release, and are not read.
Result<Settings> served_tree(const OptionValues& options);

// Filers that were once listed together hold the same files.
bool share_a_filer(const Settings& one, const Settings& other);

// "HOST:18888", or "HOST:18888:/sub/directory".
std::string describe_tree(const Settings& settings);

}  // namespace sw
