#include "daemon/reexec.h"

#include <fcntl.h>
#include <sys/auxv.h>
#include <sys/prctl.h>

#include <cstdlib>

#include "common/base/parse.h"
#include "daemon/host/child.h"

namespace sw {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr Duration kMaxTrialTime = 60s;
constexpr std::string_view kPassed = "this daemon can take over";

// The name that it was started by, so that an upgrade may change a link on the way.
fs::path own_program() {
  const std::string_view name = reinterpret_cast<const char*>(::getauxval(AT_EXECFN));
  std::error_code unknown;
  const bool by_descriptor = name.starts_with("/dev/fd/") || name.starts_with("/proc/");
  return by_descriptor ? fs::read_symlink("/proc/self/exe", unknown) : fs::absolute(name, unknown);
}

OptionValues options_in(const handover::SavedSetup& setup) {
  OptionValues options;
  for (const auto& option : setup.options()) options.push_back({option.name(), option.value(), "--" + option.name()});
  return options;
}

// Only this process may speak to the keeper.
std::vector<std::string> trial_environment() {
  std::vector<std::string> variables = {fmt::format("{}={}", host::kRoleVariable, host::kTrialRole)};
  for (char** at = environ; *at != nullptr; ++at) {
    if (!std::string_view(*at).starts_with("NOTIFY_SOCKET=")) variables.emplace_back(*at);
  }
  return variables;
}

}  // namespace

Reexec::Reexec(std::span<const char* const> command_line, handover::Bundle& bundle)
    : command_line_(command_line), bundle_(bundle), program_(own_program()) {
  // Otherwise ps would show the number of a descriptor.
  if (bundle_.role() == handover::Bundle::Role::kFallback) ::prctl(PR_SET_NAME, "sw-rdma-kd");
}

Result<Configuration> Reexec::earlier_configuration() const {
  SW_ASSIGN(Configuration earlier, Configuration::of(options_in(bundle_.saved().setup.at(0))));
  // The mount is there already, and must not be left to wait for RDMA.
  if (earlier.settings.rdma_mode == RdmaMode::kRequire) earlier.settings.rdma_mode = RdmaMode::kAuto;
  return earlier;
}

Status Reexec::check(const Settings& settings) const {
  // The others may be of another release.
  OptionValues fixed = options_in(bundle_.saved().setup.at(0));
  std::erase_if(fixed, [](const OptionValue& option) {
    constexpr std::array kNames = {"mount",       "filer", "root",   "read-only",
                                   "allow-other", "acl",   "xattrs", "distributed-locks"};
    return std::ranges::count(kNames, option.name) == 0;
  });
  SW_ASSIGN(const Configuration earlier, Configuration::of(std::move(fixed)));
  const Settings& before = earlier.settings;
  const auto same = [](std::string_view name, bool equal) -> Status {
    return equal ? Status() : fail(Errc::kInvalid, "a restart can't change {}; unmount, and mount again", name);
  };
  SW_TRY(same("mount", before.mount_point == settings.mount_point));
  if (settings.frontend_to_serve() == FrontendKind::kModule)
    return {};  // ServiceNotifier knows whether the module has mounts
  SW_TRY(same("every filer at once", share_a_filer(before, settings)));
  SW_TRY(same("root", before.vfs.root == settings.vfs.root));
  SW_TRY(same("read-only", before.vfs.read_only == settings.vfs.read_only));
  SW_TRY(same("allow-other", before.allow_other == settings.allow_other));
  SW_TRY(same("acl or xattrs", before.enforces_acls() == settings.enforces_acls()));
  return same("distributed-locks", before.vfs.distributed_locks == settings.vfs.distributed_locks);
}

void Reexec::save(const Configuration& configuration) {
  const bool falls_back = bundle_.inherited() && bundle_.role() == handover::Bundle::Role::kFallback;
  if (falls_back) program_ = bundle_.saved().setup.at(0).program();
  setup_.Clear();
  setup_.set_program(program_);
  for (const OptionValue& option : configuration.options) {
    handover::SavedSetup::Option& saved = *setup_.add_options();
    saved.set_name(option.name);
    saved.set_value(option.value);
  }
  slot_ = handover::Slot(&bundle_.store());
  handover::save(slot_, 0, setup_);
}

Status Reexec::try_successor(Signals& signals) const {
  SW_TRY(bundle_.check());
  // The real state changes all the time.
  handover::StateStore sample(0);
  handover::Slot slot(&sample);
  handover::save(slot, 0, setup_);

  host::Command command(command_line_.begin(), command_line_.end());
  command.front() = program_;
  const host::Child::Extras extras{trial_environment(),
                                   {{fmt::format("{}0", host::kStatePrefix), sample.descriptor()}}};
  SW_ASSIGN(host::Child trial, host::Child::start(command, extras));
  const Instant give_up = system_clock().now() + kMaxTrialTime;
  while (!trial.poll()) {
    const bool ended = signals.end_within(5ms);
    if (!ended && system_clock().now() < give_up) continue;
    trial.signal(SIGKILL);
    trial.wait();
    if (ended) return Error{Errc::kInterrupted, "stopped"};
    return fail(Errc::kTimedOut, "{} gave no answer in {}", program_.string(), format_duration(kMaxTrialTime));
  }
  const std::string said = trial.complaint();
  if (trial.wait() == 0 && said.find(kPassed) != std::string::npos) return {};
  return fail(Errc::kIo, "{} ended with status {}{}{}", program_.string(), trial.wait(), said.empty() ? "" : ": ",
              said);
}

void Reexec::pass_trial() {
  fmt::print("{}\n", kPassed);
}

void Reexec::prepare_exec() const {
  std::string list;
  for (const auto& [name, fd] : bundle_.descriptors()) {
    if (::fcntl(fd.get(), F_SETFD, 0) == 0) list += fmt::format("{}:{},", name, fd.get());
  }
  ::setenv(host::kDescriptorsVariable, list.c_str(), 1);
}

Error Reexec::become_successor() const {
  prepare_exec();
  ::execv(program_.c_str(), const_cast<char* const*>(command_line_.data()));
  return system_error("cannot run " + program_.string(), errno);
}

Error Reexec::become_predecessor() const {
  const auto program = bundle_.descriptors().find(host::kProgram);
  if (program == bundle_.descriptors().end())
    return fail(Errc::kNotFound, "the earlier daemon's program is not at hand");
  prepare_exec();
  ::setenv(host::kRoleVariable, std::string(host::kFallbackRole).c_str(), 1);
  ::fexecve(program->second.get(), const_cast<char* const*>(command_line_.data()), environ);
  return system_error("cannot run the earlier daemon's program", errno);
}

}  // namespace sw
