#include "exporter/volume_files.h"

#include <filesystem>
#include <limits>

#include "common/base/parse.h"

namespace sw::exporter {

namespace fs = std::filesystem;

Error unreadable(const std::string& path, int cause) {
  return fail(Errc::kDenied,
              "{}; let the exporter's user read it: setfacl -R -m u:{}:rX -m d:u:{}:rX DIR, or give its unit "
              "SupplementaryGroups=",
              system_error("cannot read " + path, cause).message, ::geteuid(), ::geteuid());
}

std::optional<VolumeId> volume_id_in(std::string_view stem) {
  const auto number = parse_digits(stem.substr(stem.rfind('_') + 1));
  if (!number || *number > std::numeric_limits<std::uint32_t>::max()) return std::nullopt;
  return static_cast<VolumeId>(*number);
}

Result<std::map<VolumeId, VolumeFile>> list_volume_files(const VolumeDirectories& directories) {
  std::map<VolumeId, VolumeFile> found;
  for (const std::string& directory : directories.data) {
    std::error_code failure;
    for (fs::directory_iterator entry(directory, failure); !failure && entry != fs::directory_iterator();
         entry.increment(failure)) {
      const std::string stem = entry->path().stem();
      const auto id = volume_id_in(stem);
      if (entry->path().extension() != ".dat" || !id) continue;
      const std::size_t underscore = stem.rfind('_');
      found.try_emplace(*id,
                        VolumeFile{stem.substr(0, underscore == std::string::npos ? 0 : underscore), entry->path()});
    }
    if (failure) return unreadable(directory, failure.value());
  }
  return found;
}

Result<std::size_t> check_volume_files(const VolumeDirectories& directories) {
  SW_ASSIGN(const auto files, list_volume_files(directories));
  for (const auto& [id, file] : files) {
    const fs::path index = fs::path(file.path).replace_extension(".idx");
    for (const fs::path& path : {fs::path(file.path), index, fs::path(directories.index) / index.filename()}) {
      if (::eaccess(path.c_str(), R_OK) != 0 && errno == EACCES) return unreadable(path, EACCES);
    }
  }
  return files.size();
}

}  // namespace sw::exporter
