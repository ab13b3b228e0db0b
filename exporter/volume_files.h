#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "exporter/volume.h"

namespace sw::exporter {

struct VolumeFile {
  std::string collection;
  std::string path;  // of its .dat
};

// A volume's files are named [COLLECTION_]ID.EXTENSION, and `stem` is that without the extension.
std::optional<VolumeId> volume_id_in(std::string_view stem);

// For a volume's file or directory that failed with the errno `cause`. It says how to grant access.
Error unreadable(const std::string& path, int cause);

// The .dat files in the directories, mounted or not. An error names the cause and the cure.
Result<std::map<VolumeId, VolumeFile>> list_volume_files(const VolumeDirectories& directories);

// The same, and fails unless this process may read them all. Returns how many there are.
Result<std::size_t> check_volume_files(const VolumeDirectories& directories);

}  // namespace sw::exporter
