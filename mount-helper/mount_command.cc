#include <fcntl.h>
#include <sys/mount.h>

#include "common/base/parse.h"
#include "daemon/host/mount_table.h"
#include "mount-helper/commands.h"
#include "mount-helper/fuse_mounting.h"
#include "mount-helper/launcher.h"
#include "mount-helper/module_mount.h"
#include "mount-helper/module_mounting.h"
#include "mount-helper/request.h"

namespace sw::helper {
namespace {

namespace fs = std::filesystem;

void warn(const std::vector<std::string>& warnings) {
  for (const std::string& text : warnings) fmt::print(stderr, "mount.seaweedvfs: warning: {}\n", log::printable(text));
}

void tell(const Arguments& arguments, std::string_view text) {
  if (arguments.has('v')) fmt::print("mount.seaweedvfs: {}\n", text);
}

// The last part may be a dead mount, which answers nothing, not even whether it is a directory.
Result<fs::path> resolve_mount_point(const std::string& given) {
  const UniqueFd place(::open(given.c_str(), O_PATH | O_CLOEXEC));
  if (!place && errno == ENOENT) {
    return fail(Errc::kIo, "mount point {0} does not exist; create it with 'mkdir -p {0}'", given);
  }
  if (!place) return system_error("mount point " + given, errno);
  std::error_code problem;
  fs::path point = fs::read_symlink(path_through(place.get()), problem);
  if (problem) return fail(Errc::kIo, "cannot read /proc; mount it first");
  return point;
}

// Opening a directory triggers no automount, since only whoever serves the automount gets this far.
Result<UniqueFd> open_mount_point(const fs::path& point) {
  UniqueFd directory(::open(point.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (!directory)
    return fail(Errc::kIo, "{}; give a directory", system_error("mount point " + point.string(), errno).message);
  return directory;
}

std::optional<host::Mount> our_mount_on(const fs::path& point) {
  auto mount = host::mount_of(UniqueFd(::open(point.c_str(), O_PATH | O_CLOEXEC)).get());
  const bool ours =
      mount && mount->point == point && (mount->type == host::kFuseType || mount->type == host::kModuleType);
  return ours ? mount : std::nullopt;
}

std::optional<host::Record> running_module_daemon(const Settings& settings) {
  const auto seen = host::read_record(host::module_record_file(settings.state_dir));
  return seen && seen->running ? std::optional(seen->record) : std::nullopt;
}

std::optional<host::Record> daemon_of(const host::Mount& mount, const Settings& settings) {
  if (mount.type == host::kModuleType) return running_module_daemon(settings);
  const auto seen = host::find_fuse_daemon(mount.device);
  return seen ? std::optional(seen->record) : std::nullopt;
}

std::optional<FilerPath> shown_directory(const host::Mount& mount, const Settings& served) {
  auto shown = FilerPath::parse(served.vfs.root.str() + mount.root.string());
  return shown ? std::optional(*std::move(shown)) : std::nullopt;
}

bool shows(const host::Mount& mount, const Settings& wanted) {
  const auto daemon = daemon_of(mount, wanted);
  if (!daemon) return mount.type == host::kFuseType && mount.source == describe_tree(wanted);
  const auto served = served_tree(daemon->options);
  return served && share_a_filer(wanted, *served) && shown_directory(mount, *served) == wanted.vfs.root;
}

// An option that is named with another value than the mount has.
std::optional<std::string> first_difference(const OptionValues& named, const host::Mount& mount,
                                            const OptionValues& running) {
  const auto asked = Configuration::of(named);
  const auto served = served_tree(running);
  for (const OptionValue& option : named) {
    bool same = is_about_mounting(option.name) || same_value(option.name, named, running);
    if (asked && served && option.name == "filer") same = share_a_filer(asked->settings, *served);
    if (asked && served && option.name == "root") same = shown_directory(mount, *served) == asked->settings.vfs.root;
    if (!same) return option.name;
  }
  return std::nullopt;
}

// With no filer named anywhere, the source none means whatever the module's daemon serves.
Result<FrontendRequest> configure(const OptionValues& given) {
  SW_ASSIGN(Configuration own, Configuration::load(overlay(given, {{"mount", ""}}), kDefaultConfigFile));
  warn(own.warnings);
  if (!own.settings.filers.empty()) return FrontendRequest{std::move(own), given};
  auto daemon = running_module_daemon(own.settings);
  if (!daemon) {
    return fail(Errc::kInvalid,
                "no filer given; mount HOST:18888, or add -o filer=HOST:18888, or FILER=HOST:18888 to {}",
                last_value(given, "config").value_or(kDefaultConfigFile));
  }
  std::erase_if(daemon->options, [](const OptionValue& option) {
    const bool names_tree = option.name == "filer" || option.name == "root";
    return known_options().find(option.name) == nullptr || (is_about_mounting(option.name) && !names_tree);
  });
  SW_ASSIGN(Configuration borrowed, Configuration::of(overlay(daemon->options, own.options)));
  return FrontendRequest{.configuration = std::move(borrowed), .named = given, .borrows_tree = true};
}

// Whoever can write to the filer could otherwise plant a set-uid program or a device on every host.
constexpr std::string_view kSafeFlags = "nosuid,nodev";

// Of those two, a remount keeps what the mount has. mount(8) would drop them if it took its options from fstab.
std::string safe_flags_of(const host::Mount& mount) {
  return fmt::format("{},{}", mount.allows_suid ? "suid" : "nosuid", mount.allows_devices ? "dev" : "nodev");
}

std::string flags_of(const Configuration& configuration, const Request& request, std::string_view base = kSafeFlags) {
  return fmt::format("{},{},{}{}", base, last_value(configuration.options, "mount-flags").value_or("rw"), request.flags,
                     configuration.settings.vfs.read_only ? ",ro" : "");
}

Result<Job> plan(const Arguments& arguments, Request request, const fs::path& point) {
  if (arguments.type == host::kFuseType) request.given = overlay({{"frontend", "fuse"}}, request.given);
  for (OptionValue& option : request.given) {
    // The daemon does not run in this directory.
    const bool is_path = option.name == "config" || option.name == "state-dir";
    if (is_path && !option.value.empty()) option.value = fs::absolute(option.value);
  }
  SW_ASSIGN(FrontendRequest wanted, configure(request.given));
  const Configuration& first = wanted.configuration;

  // These must not change if the config file does and the daemon then restarts.
  OptionValues settled = {{"root", first.settings.vfs.root.str()},
                          {"mount-flags", flags_of(first, request), "options"}};
  std::ranges::copy_if(first.options, std::back_inserter(settled),
                       [](const OptionValue& option) { return option.name == "filer"; });
  SW_ASSIGN(wanted.configuration, Configuration::of(overlay(first.options, settled)));
  Settings as_daemon = wanted.configuration.settings;
  if (as_daemon.frontend == FrontendKind::kFuse) as_daemon.mount_point = point;
  SW_TRY(as_daemon.check());
  if (as_daemon.device_fd) return fail(Errc::kInvalid, "a mount can't inherit a descriptor; drop DEVICE_FD");

  return Job{.wanted = std::move(wanted),
             .handed = overlay(request.given, settled),
             .source = as_daemon.fsname.empty() ? arguments.operands.front() : as_daemon.fsname,
             .user_options = request.user_space,
             .point = point,
             .fake = arguments.has('f')};
}

Status remount(const Arguments& arguments, const Request& request, const fs::path& point) {
  const auto mount = our_mount_on(point);
  if (!mount) return fail(Errc::kIo, "{} is not a seaweedvfs mount; mount it without remount", point.string());
  SW_ASSIGN(const Configuration asked, Configuration::of(request.given));
  // A mistake in the config file must not keep a mount from being made read-only.
  const auto configured = Configuration::load(request.given, kDefaultConfigFile);
  const Configuration& wanted = configured ? *configured : asked;
  const OptionValues running = daemon_of(*mount, wanted.settings).value_or(host::Record()).options;
  if (const auto name = first_difference(request.given, *mount, running)) {
    return fail(Errc::kIo, "a remount can't change {}; unmount, and mount again", *name);
  }
  SW_ASSIGN(const Configuration daemon,
            Configuration::of({{"read-only", last_value(running, "read-only").value_or("no")}}));
  const std::string new_flags = flags_of(wanted, request, safe_flags_of(*mount));
  SW_ASSIGN(const auto flags, host::MountFlags::parse(new_flags));
  if (daemon.settings.vfs.read_only && !flags.read_only()) {
    return fail(Errc::kIo, "the daemon of {} is read-only; unmount, and mount again without that option",
                point.string());
  }
  if (arguments.has('f')) return {};
  if (mount->type == host::kModuleType) return set_mount_flags(point, flags);
  if (::mount(nullptr, point.c_str(), nullptr, MS_REMOUNT | MS_RELATIME | flags.bits, nullptr) != 0) {
    return system_error("cannot remount " + point.string(), errno);
  }
  const auto unit = host::Unit::parse(last_value(running, "unit").value_or(""));
  return unit ? remember_flags(*unit, new_flags) : Status();
}

// `mount -a` comes here for a mount that it does not recognise, so asking for the same again is no failure.
Status leave_mounted(const Arguments& arguments, const Job& job, const host::Mount& there) {
  const std::string point = job.point.string();
  if (!shows(there, job.settings())) {
    return fail(Errc::kBusy, "{0} already has a mount of {1}; run 'umount {0}' first", point, there.source);
  }
  if (job.settings().mount_flags.read_only() && !there.read_only) {
    return fail(Errc::kBusy, "{0} is already mounted, and writable; run 'mount -o remount,ro {0}'", point);
  }
  const std::string fact = fmt::format("{} is already mounted on {}", job.source, point);
  const auto daemon = daemon_of(there, job.settings());
  if (const auto name = daemon ? first_difference(job.wanted.named, there, daemon->options) : std::nullopt) {
    warn({fmt::format("{}, with another {}; unmount it to change that", fact, *name)});
  }
  tell(arguments, log::printable(fact));
  return {};
}

void report(const Arguments& arguments, const Outcome& outcome) {
  const char* const frontend = outcome.frontend == FrontendKind::kModule ? "kmod" : "fuse";
  tell(arguments, fmt::format("frontend: {} ({})", frontend, outcome.reason));
  tell(arguments, "unit: " + (outcome.unit ? outcome.unit->name() : "none; the daemon was started by hand"));
  tell(arguments, "log: " + (outcome.unit ? log_of(*outcome.unit) : "the daemon's standard error"));
}

}  // namespace

Status mount_command(const Arguments& arguments) {
  if (arguments.operands.size() != 2) return fail(Errc::kInvalid, "give a source and a mount point; see --help");
  SW_ASSIGN(const Request request, Request::parse(arguments.operands[0], arguments.options, arguments.has('s')));
  warn(request.warnings);
  if (::geteuid() != 0) {
    return fail(Errc::kInvalid,
                "only root can mount this way; others can run sw-rdma-kd --filer HOST:18888 --mount DIR");
  }
  SW_ASSIGN(const fs::path point, resolve_mount_point(arguments.operands[1]));
  if (request.remount) return remount(arguments, request, point);

  SW_ASSIGN(Job job, plan(arguments, request, point));
  SW_ASSIGN(HelperLocks locks, HelperLocks::open());
  SW_TRY(locks.take_mount_point(point, job.deadline()));
  if (!job.fake) SW_TRY(dismiss_successors(point, job.deadline()));
  if (const auto there = our_mount_on(point); there && !job.fake && !host::find_fuse_daemon(there->device)) {
    host::detach_dead_mount(point);
  }
  if (const auto there = our_mount_on(point)) return leave_mounted(arguments, job, *there);
  SW_ASSIGN(job.directory, open_mount_point(point));
  SW_ASSIGN(Outcome outcome, try_module(job, locks));
  if (outcome.frontend == FrontendKind::kFuse) {
    SW_ASSIGN(outcome.unit, mount_by_fuse(job));
  }
  report(arguments, outcome);
  return {};
}

}  // namespace sw::helper
