#include "daemon/doctor/doctor.h"

#include "client/topology.h"
#include "common/base/interrupt.h"
#include "daemon/doctor/checks.h"

namespace sw::doctor {

bool Examination::has_time_for(const HostPort& server) {
  if (system_clock().now() < give_up && !current_interrupt().stop_requested()) return true;
  findings.warning("servers", fmt::format("time ran out before {}", server),
                   "cure the failures above, and run this again");
  return false;
}

telemetry::Findings examine(Env& env, const Settings& settings, const RunningMount* running) {
  const auto http = make_http_client(env.clock, &env.keyring);
  Examination exam{env,     settings, settings.client_options(),
                   running, *http,    system_clock().now() + kMaxExaminationTime};
  examine_frontend(exam);
  if (running != nullptr) examine_traffic(exam);
  const std::optional<Reader> reader = examine_rdma_host(exam);
  if (const auto filer = examine_filer(exam)) {
    const std::vector<HostPort> servers = examine_volume_servers(exam, *filer);
    if (const Status met = settings.vfs.read_only ? Status() : check_placement(exam.options, *filer, exam.http); !met)
      exam.findings.failure("placement", met.error());
    if (exam.options.rdma_veto(*env.keyring.current()) == nullptr) examine_erasure_coding(exam, *filer);
    if (reader) examine_exporters(exam, servers, *reader);
    const std::optional<Sample> sample = examine_http_read(exam, *filer);
    if (reader && sample) examine_rdma_read(exam, *filer, *sample, *reader);
  }
  return std::move(exam.findings);
}

}  // namespace sw::doctor
