#include "exporter/volume_info.h"

#include <nlohmann/json.hpp>

#include "exporter/needle.h"

namespace sw::exporter {

VolumeInfo VolumeInfo::read(const std::string& path) {
  const auto file = ReadOnlyFile::open(path);
  const auto size = file ? file->size_if_in_place() : std::nullopt;
  if (!size || *size > 64 * kKiB) return {};
  std::string text(*size, '\0');
  if (!file->read(0, std::as_writable_bytes(std::span(text)))) return {};
  const auto json = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!json.is_object()) return {};

  VolumeInfo info;
  if (const auto files = json.find("files"); files != json.end())
    info.tiered_out = files->is_array() && !files->empty();
  if (const auto offset_bytes = json.find("bytesOffset"); offset_bytes != json.end()) {
    if (*offset_bytes == 4) info.index_width = IndexWidth::kStandard;
    if (*offset_bytes == 5) info.index_width = IndexWidth::kLargeDisk;
    if (!info.index_width && *offset_bytes != 0) info.unknown_format = "bytesOffset";
  }
  // In both fields, 0 stands for "not set".
  if (const auto version = json.find("version"); version != json.end()) {
    if (!version->is_number_unsigned() || *version > Superblock::kNewestVersion) info.unknown_format = "version";
  }
  return info;
}

}  // namespace sw::exporter
