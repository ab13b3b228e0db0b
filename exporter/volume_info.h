#pragma once

#include <optional>
#include <string>

#include "exporter/needle_index.h"

namespace sw::exporter {

// What a .vif says.
struct VolumeInfo {
  std::optional<IndexWidth> index_width;
  bool tiered_out = false;
  const char* unknown_format = nullptr;  // the field that has a value that we don't know

  // A file that is missing, malformed or over 64 KiB says nothing: old volumes have none, and the volume server
  // rewrites it in place.
  static VolumeInfo read(const std::string& path);
};

}  // namespace sw::exporter
