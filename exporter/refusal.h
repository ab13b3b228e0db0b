// Why a read gets no capability. Inside the exporter a refusal travels as an Error with one of these codes, and its
// message goes to the client.
#pragma once

#include "common/base/result.h"

namespace sw::exporter::refusal {

inline constexpr Errc kDisabled = Errc::kNotPermitted;
inline constexpr Errc kVolumeNotRegistered = Errc::kUnavailable;
inline constexpr Errc kNotFound = Errc::kNotFound;
inline constexpr Errc kExpired = Errc::kStale;
inline constexpr Errc kGzip = Errc::kBadEncoding;
inline constexpr Errc kManifest = Errc::kUnsupported;
inline constexpr Errc kOutOfRange = Errc::kOutOfRange;
inline constexpr Errc kCorrupt = Errc::kCorrupt;
inline constexpr Errc kBusy = Errc::kBusy;
inline constexpr Errc kTooLarge = Errc::kTooLarge;
inline constexpr Errc kUnauthorised = Errc::kDenied;

// As operators see it.
constexpr const char* name_of(Errc code) {
  // clang-format off
  switch (code) {
    case kDisabled: return "disabled";
    case kVolumeNotRegistered: return "volume not registered";
    case kNotFound: return "not found";
    case kExpired: return "expired";
    case kGzip: return "gzip";
    case kManifest: return "manifest";
    case kOutOfRange: return "out of range";
    case kCorrupt: return "corrupt";
    case kTooLarge: return "too large";
    case kUnauthorised: return "unauthorised";
    default: return "busy";
  }
  // clang-format on
}

// One answer for a missing needle, a deleted one and a wrong cookie, so that ids can't be probed.
inline Error not_found() {
  return {kNotFound, "not found"};
}

}  // namespace sw::exporter::refusal
