#pragma once

#include <memory>

#include "common/base/host_port.h"
#include "common/base/result.h"
#include "exporter/admission.h"
#include "exporter/exporter.h"

namespace sw::exporter {

// Serves proto/volume_server.proto, on threads of its own, until it is destroyed.
class ControlPlane {
 public:
  virtual ~ControlPlane() = default;

  // `exporter` must outlive the result.
  static Result<std::unique_ptr<ControlPlane>> start(const HostPort& address, const Admission& admission,
                                                     Exporter& exporter);
};

}  // namespace sw::exporter
