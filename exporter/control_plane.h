#pragma once

#include <memory>

#include "common/base/host_port.h"
#include "common/base/result.h"
#include "common/security/grpc_keyring.h"
#include "common/telemetry/records.h"
#include "exporter/admission.h"
#include "exporter/exporter.h"

namespace sw::exporter {

// Serves proto/volume_server.proto, on threads of its own, until it is destroyed.
class ControlPlane {
 public:
  virtual ~ControlPlane() = default;

  // The references must outlive the control plane.
  struct Parts {
    Exporter& exporter;
    const GrpcKeyring& keyring;
    telemetry::Recorder& recorder;          // of requests that are malformed or unauthorised
    std::function<Status()> check_volumes;  // for a client's doctor
  };

  static Result<std::unique_ptr<ControlPlane>> start(const HostPort& address, const Admission& admission, Parts parts);
};

// The record of a request that was turned away. `needle` may be empty.
telemetry::TransferRecord refusal_record(telemetry::Outcome outcome, std::string_view client, std::string needle,
                                         std::string why);

}  // namespace sw::exporter
