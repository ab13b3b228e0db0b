#include "exporter/volume.h"

#include <sys/stat.h>

#include <algorithm>
#include <atomic>

#include "exporter/refusal.h"
#include "exporter/volume_info.h"

namespace sw::exporter {
namespace {

bool exists(const std::string& path) {
  return ::access(path.c_str(), F_OK) == 0;
}

Opening next_opening() {
  static std::atomic<std::uint64_t> count = 0;
  return Opening{++count};
}

// A volume that is being copied in has a .note until it is whole.
Status check_not_being_copied(const std::string& stem) {
  if (exists(stem + ".note")) return Error{Errc::kBusy, "it is being copied"};
  return {};
}

Status check_eligible(const VolumeInfo& info) {
  if (info.tiered_out) return Error{Errc::kUnsupported, "it is tiered out"};
  if (info.unknown_format == nullptr) return {};
  return fail(refusal::kCorrupt, "unknown volume format: the {} in its .vif", info.unknown_format);
}

Result<ReadOnlyFile> open_part(std::string path) {
  auto file = ReadOnlyFile::open(std::move(path));
  if (!file) return fail(Errc::kIo, "{}; check --dir, --dir.idx and the files' permissions", file.error().message);
  return file;
}

Result<std::shared_ptr<Volume>> open_in(const std::string& directory, const std::string& index_directory, VolumeId id,
                                        const std::string& name) {
  std::string stem = directory + "/" + name;
  SW_TRY(check_not_being_copied(stem));
  const VolumeInfo info = VolumeInfo::read(stem + ".vif");
  SW_TRY(check_eligible(info));

  SW_ASSIGN(auto dat, open_part(stem + ".dat"));
  // As in the volume server, an index beside the data comes first.
  const bool index_is_apart = !index_directory.empty() && !exists(stem + ".idx");
  SW_ASSIGN(auto idx, open_part((index_is_apart ? index_directory + "/" + name : stem) + ".idx"));
  SW_ASSIGN(const auto superblock, Superblock::read(dat));
  const auto width = info.index_width ? info.index_width : infer_index_width(idx, dat);
  if (!width) return refusal::not_found();
  return std::make_shared<Volume>(id, std::move(stem), std::move(dat), std::move(idx), superblock, *width);
}

}  // namespace

Result<std::shared_ptr<Volume>> Volume::open(const VolumeDirectories& directories, VolumeId id,
                                             const std::string& collection) {
  if (collection.find('/') != std::string::npos) return Error{Errc::kInvalid, "its collection's name has a slash"};
  const std::string name = fmt::format("{}{}{}", collection, collection.empty() ? "" : "_", raw(id));
  // A volume that is tiered out may have only its .vif.
  for (const char* extension : {".dat", ".vif"}) {
    for (const std::string& directory : directories.data) {
      if (exists(fmt::format("{}/{}{}", directory, name, extension)))
        return open_in(directory, directories.index, id, name);
    }
  }
  return fail(Errc::kIo, "no directory holds {}.dat; give --dir all of the volume server's directories", name);
}

Volume::Volume(VolumeId id, std::string stem, ReadOnlyFile dat, ReadOnlyFile idx, Superblock superblock,
               IndexWidth width)
    : id_(id),
      opening_(next_opening()),
      stem_(std::move(stem)),
      dat_(std::move(dat)),
      idx_(std::move(idx)),
      superblock_(superblock),
      index_(width) {}

Status Volume::refresh() {
  const MutexLock lock(mutex_);
  return refresh_locked();
}

Status Volume::refresh_unless_busy() {
  if (!mutex_.try_lock()) return Error{Errc::kWouldBlock, "it is in use"};
  Status refreshed = refresh_locked();
  mutex_.unlock();
  return refreshed;
}

Status Volume::refresh_locked() {
  if (health_) health_ = follow_files();
  return health_;
}

Status Volume::follow_files() {
  const auto dat_size = dat_.size_if_in_place();
  const auto idx_size = idx_.size_if_in_place();
  if (!dat_size || !idx_size) return Error{Errc::kStale, "its files were replaced or removed"};
  if (*dat_size < dat_size_) return Error{Errc::kCorrupt, "its data file was truncated"};
  dat_size_ = *dat_size;

  SW_ASSIGN(const auto superblock, Superblock::read(dat_));
  if (superblock != superblock_) return Error{Errc::kStale, "its data file was rewritten"};
  SW_TRY(check_not_being_copied(stem_));
  SW_TRY(follow_info());
  return index_.catch_up(idx_, *idx_size);
}

Status Volume::follow_info() {
  const std::string path = stem_ + ".vif";
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) return {};
  const decltype(vif_stamp_) stamp(status.st_size, status.st_ctim.tv_sec * 1'000'000'000LL + status.st_ctim.tv_nsec);
  if (std::exchange(vif_stamp_, stamp) == stamp) return {};
  return check_eligible(VolumeInfo::read(path));
}

std::optional<NeedleLocation> Volume::locate(NeedleId id) const {
  const MutexLock lock(mutex_);
  return index_.find(id);
}

Result<Needle> Volume::find(const FileId& id, WallTime now) const {
  const auto location = locate(id.needle);
  if (!location) return refusal::not_found();
  return Needle::read(dat_, superblock_, id, *location, now);
}

std::uint64_t Volume::indexed_end() const {
  const MutexLock lock(mutex_);
  return index_.indexed_end();
}

bool Volume::still_holds(const Needle& needle) const {
  return locate(needle.id) == needle.location;
}

}  // namespace sw::exporter
