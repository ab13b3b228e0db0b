#include "exporter/volume_files.h"

#include <filesystem>
#include <limits>

#include "common/base/parse.h"

namespace sw::exporter {
namespace {

namespace fs = std::filesystem;

Error unreadable(const std::string& path, int cause) {
  return fail(Errc::kDenied,
              "{}; let the exporter's user read it: setfacl -R -m u:{}:rX -m d:u:{}:rX DIR, or give its unit "
              "SupplementaryGroups=",
              system_error("cannot read " + path, cause).message, ::geteuid(), ::geteuid());
}

}  // namespace

Result<std::map<VolumeId, VolumeFile>> list_volume_files(const VolumeFolders& folders) {
  std::map<VolumeId, VolumeFile> found;
  for (const std::string& folder : folders.data) {
    std::error_code failure;
    for (fs::directory_iterator entry(folder, failure); !failure && entry != fs::directory_iterator();
         entry.increment(failure)) {
      const std::string stem = entry->path().stem();
      const std::size_t number_at = stem.rfind('_') + 1;
      const auto id = parse_digits(stem.substr(number_at));
      if (entry->path().extension() != ".dat" || !id || *id > std::numeric_limits<std::uint32_t>::max()) continue;
      found.try_emplace(static_cast<VolumeId>(*id),
                        VolumeFile{stem.substr(0, std::max<std::size_t>(number_at, 1) - 1), entry->path()});
    }
    if (failure) return unreadable(folder, failure.value());
  }
  return found;
}

Result<std::size_t> check_volume_files(const VolumeFolders& folders) {
  SW_ASSIGN(const auto files, list_volume_files(folders));
  for (const auto& [id, file] : files) {
    const fs::path index = fs::path(file.path).replace_extension(".idx");
    for (const fs::path& path : {fs::path(file.path), index, fs::path(folders.index) / index.filename()}) {
      if (::eaccess(path.c_str(), R_OK) != 0 && errno == EACCES) return unreadable(path, EACCES);
    }
  }
  return files.size();
}

}  // namespace sw::exporter
