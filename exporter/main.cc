// sw-rdma-volume: lets clients READ a stock volume server's needles by RDMA.

#include <sys/resource.h>

#include <csignal>
#include <list>
#include <utility>

#include "common/base/log.h"
#include "common/base/memory_limits.h"
#include "common/base/periodic.h"
#include "common/base/service.h"
#include "common/base/signal_set.h"
#include "common/security/grpc_keyring.h"
#include "common/telemetry/views/console.h"
#include "exporter/control_plane.h"
#include "exporter/doctor.h"
#include "exporter/exporter.h"
#include "exporter/exporter_status.h"
#include "exporter/listener_set.h"
#include "exporter/options.h"

namespace sw::exporter {
namespace {

using namespace std::chrono_literals;

constexpr Duration kCheckEvery = 500ms;
constexpr Duration kBindEvery = 2s;

// Before any thread starts, so that all inherit the mask.
sigset_t block_signals() {
  const sigset_t signals = signal_set({SIGTERM, SIGINT, SIGHUP});
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

// Each open volume takes two descriptors.
void raise_descriptor_limit() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

Status read_security(const Options& options, Keyring& keyring) {
  SW_ASSIGN(Security security, Security::load(options.security_file, Security::Role::kVolumeServer));
  if (security.read_key && options.scope == Scope::kVolume) {
    return fail(Errc::kInvalid,
                "the cluster signs reads ({}), and with --rdma.scope=volume one token would open a whole volume; "
                "use --rdma.scope=needle",
                security.source);
  }
  const std::string summary = security.summary();
  SW_TRY(keyring.adopt(std::move(security)));
  if (!summary.empty()) log::info("using {}", summary);
  return {};
}

// Whatever can fail comes before the first change.
Result<telemetry::Reloaded> reload(const Options& running, Keyring& keyring, int argc, const char* const* argv) {
  SW_ASSIGN(auto reread, Options::parse(argc, argv));
  reread->scope = running.scope;  // the keys are checked against what is in force
  SW_TRY(read_security(*reread, keyring));
  log::set_level(reread->log_level);
  return telemetry::warn_of_fixed_options(running.given, reread->given);
}

Status run(const Options& options, GrpcKeyring& keyring,
           const std::function<Result<telemetry::Reloaded>()>& reload_options) {
  log::set_level(options.log_level);
  const sigset_t signals = block_signals();
  std::signal(SIGPIPE, SIG_IGN);
  raise_descriptor_limit();
  const service::Watchdog watchdog;

  if (const auto found = resolve(options.volume_server_grpc); !found) {
    return fail(Errc::kInvalid, "--ip: {}", found.error().message);
  }
  SW_TRY(read_security(options, keyring));
  const auto budget = PinBudget::choose(options.pin_budget, usable_memory(), memlock_limit());
  const auto server = volume_server_at(keyring, options.volume_server_grpc, options.volume_server_http);
  ExportPolicy policy{options.serves_rdma(*keyring.current()), budget.bytes, options.lease, options.read_timeout,
                      options.scope};
  if (options.rdma_enabled) policy.why_disabled = rdma::kUntrustedFabric;
  Exporter exporter(options.directories, policy, *server, system_clock());
  SW_ASSIGN(const auto outbox, telemetry::Outbox::open(options.ops, options.volume_server_http.str()));
  ExporterStatus provider(options, keyring, exporter, *server, reload_options);
  SW_ASSIGN(const auto console, telemetry::Console::start(options.ops, provider, *outbox, false));

  Admission admission = options.admission;
  admission.on_denied = [&](std::string_view host, const Error& denial) {
    exporter.accounts().count_refusal("not allowed");
    outbox->record(refusal_record(telemetry::Outcome::kUnauthorised, host, "", denial.message));
  };
  const auto check = [&]() -> Status {
    SW_TRY(check_volumes(options, *server));
    return {};
  };
  SW_ASSIGN(const auto control_plane,
            ControlPlane::start(options.control_plane, admission, {exporter, keyring, *outbox, check}));
  console->set_serving(true);
  log::info("control plane listening on {}", options.control_plane);

  ListenerSet keeper(options.listener, admission, budget, exporter);
  std::list<Periodic> tasks;
  if (policy.enabled) {
    service::ready("binding the RDMA listener");
    tasks.emplace_back("listener", kBindEvery, [&keeper, shown = std::string()]() mutable {
      keeper.maintain();
      const std::string state = keeper.state();
      if (std::exchange(shown, state) != state) service::status(state);
    });
    tasks.emplace_back("check-files", kCheckEvery, [&] { exporter.check_files_and_leases(); });
    tasks.emplace_back("check-mounts", kCheckEvery, [&] { exporter.check_mounts(); });
  } else if (options.rdma_enabled) {
    log::warning("no read is eligible: {}", policy.why_disabled);
    service::ready(policy.why_disabled);
  } else {
    constexpr std::string_view kDisabled = "RDMA disabled by --rdma.enabled=false: no read is eligible";
    log::info("{}", kDisabled);
    service::ready(kDisabled);
  }

  for (int received = 0; sigwait(&signals, &received) == 0 && received == SIGHUP;) {
    static_cast<void>(console->reload());  // it logs the outcome
  }
  console->set_serving(false);
  log::info("stopping");
  service::stopping();
  return {};
}

int report_failure(const Error& failure) {
  service::failed(failure.message);
  return log::report_fatal(kProgram, failure);
}

}  // namespace
}  // namespace sw::exporter

int main(int argc, char** argv) {
  const auto options = sw::exporter::Options::parse(argc, argv);
  if (!options) return sw::exporter::report_failure(options.error());
  if (!*options) return 0;
  sw::GrpcKeyring keyring;
  const sw::Status status =
      sw::exporter::run(**options, keyring, [&] { return sw::exporter::reload(**options, keyring, argc, argv); });
  return status ? 0 : sw::exporter::report_failure(status.error());
}
