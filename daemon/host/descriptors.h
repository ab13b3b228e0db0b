// How a daemon that starts is given what the one before it has left. The two may be of different releases.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "common/base/unique_fd.h"

namespace sw::host {

using NamedDescriptors = std::map<std::string, UniqueFd, std::less<>>;

// What keeps a FUSE mount alive, and the module's device.
inline constexpr std::string_view kConnection = "connection";
inline constexpr std::string_view kDevice = "device";

// The clone of the connection on which requests were read and are still to be answered.
inline constexpr std::string_view kRequests = "requests";

// The executable of the last daemon that served.
inline constexpr std::string_view kProgram = "program";

// Followed by the generation.
inline constexpr std::string_view kStatePrefix = "state.";

// Holds NAME:NUMBER,... Under systemd, LISTEN_FDS takes its place.
inline constexpr const char* kDescriptorsVariable = "SW_RDMA_DESCRIPTORS";

// Holds one of the two words below, or is not set.
inline constexpr const char* kRoleVariable = "SW_RDMA_ROLE";
inline constexpr std::string_view kTrialRole = "trial";        // only say whether you could take over
inline constexpr std::string_view kFallbackRole = "fallback";  // your successor failed; serve as you did before

// Whether they hold a mount's requests back.
inline bool hold_a_mount(const NamedDescriptors& descriptors) {
  return descriptors.contains(kConnection) || descriptors.contains(kDevice);
}

}  // namespace sw::host
