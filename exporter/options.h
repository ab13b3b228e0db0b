#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "common/base/clock.h"
#include "common/base/host_port.h"
#include "common/base/log.h"
#include "common/base/result.h"
#include "common/rdma/fabric_options.h"
#include "common/security/security.h"
#include "common/telemetry/views/options.h"
#include "exporter/admission.h"
#include "exporter/exporter.h"
#include "exporter/volume.h"

namespace sw::exporter {

inline constexpr const char* kProgram = "sw-rdma-volume";

struct ListenerOptions {
  static constexpr std::size_t kMaxAddresses = 8;

  std::vector<HostPort> addresses;  // each with the same port
  bool any_port_will_do = false;    // if that one is taken
  rdma::FabricOptions fabric;
};

// The command line, checked, with its defaults worked out.
struct Options {
  HostPort control_plane;
  HostPort volume_server_grpc;
  Admission admission;
  HostPort volume_server_http;
  std::string security_file;
  VolumeDirectories directories;
  bool rdma_enabled = true;
  ListenerOptions listener;
  Scope scope = Scope::kNeedle;
  std::optional<std::uint64_t> pin_budget;
  Duration lease{};
  Duration read_timeout{};
  log::Level log_level = log::Level::kInfo;
  telemetry::Options ops;
  OptionValues given;  // all that the above were made from

  bool serves_rdma(const Security& security) const {
    return rdma_enabled && listener.fabric.may_carry(security.encrypts_volume_traffic);
  }

  // Nothing if it was only a request for help or the version, which has been answered.
  static Result<std::optional<Options>> parse(int argc, const char* const* argv);
};

}  // namespace sw::exporter
