#include "mount-helper/frontend_choice.h"

#include <sys/mount.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "common/base/parse.h"
#include "daemon/host/units.h"

namespace sw::helper {
namespace {

using Step = Choice::Step;
using Phase = host::Record::Phase;

constexpr std::string_view kLocks = "distributed-locks";

constexpr auto kAboutMounting =
    std::to_array<std::string_view>({"filer", "root", "mount", "config", "frontend", "mount-timeout", "mount-flags",
                                     "fsname", "unit", "state-dir", "device-fd"});

// These change nothing in what is seen or stored, so a mount that does not name them takes them as they are.
bool is_tuning(std::string_view name) {
  constexpr auto kTuning =
      std::to_array<std::string_view>({"log-level", "memory-budget", "retry-time", "io-uring", "lock-lease",
                                       "orphan-time", "chunk-size", "volume-access", "cache-dir", "cache-size"});
  return name.starts_with("rdma") || std::ranges::count(kTuning, name) != 0;
}

std::string normal_form(const OptionTable::Spec& spec, const std::string& text) {
  if (spec.value_name.empty()) {
    if (const auto on = parse_bool(text)) return *on ? "true" : "false";
  } else if (spec.value_name == "SIZE") {
    if (const auto bytes = parse_size(text, 0, kMaxFileSize)) return std::to_string(*bytes);
  } else if (spec.value_name == "DURATION" || spec.value_name == "TIME") {
    if (const auto time = parse_duration(text, Duration::zero(), Duration::max())) return std::to_string(time->count());
  }
  return text;
}

std::vector<std::string> values_of(const OptionTable::Spec& spec, const OptionValues& options) {
  std::vector<std::string> values;
  const auto add = [&](std::string_view list) {
    for (const std::string& item : split_list(list)) values.push_back(normal_form(spec, item));
  };
  for (const OptionValue& option : options) {
    if (option.name == spec.name) add(option.value);
  }
  if (!last_value(options, spec.name)) add(spec.name == "allow-other" ? "true" : spec.default_value);  // root's
  return values;
}

// By the mount or the config file. The default alone rules nothing out, since whoever chose the module may have loaded
// it, or started its daemon, without locks.
bool states_locks(const FrontendRequest& wanted) {
  return last_value(wanted.configuration.options, kLocks).has_value();
}

// Why a daemon with these options does not suit the mount.
std::optional<std::string> mismatch(const FrontendRequest& wanted, const OptionValues& served) {
  const Settings& settings = wanted.configuration.settings;
  const auto tree = served_tree(served);
  if (!tree) return "the module serves a filer that is not known";
  if (!share_a_filer(settings, *tree) || !settings.vfs.root.within(tree->vfs.root)) {
    return "the module serves " + describe_tree(*tree);
  }
  for (const OptionTable::Spec& spec : known_options().specs()) {
    const bool counts = !is_about_mounting(spec.name) && spec.name != "allow-other" &&
                        (spec.name != kLocks || states_locks(wanted)) &&
                        (!is_tuning(spec.name) || last_value(wanted.named, spec.name));
    if (counts && !same_value(spec.name, wanted.configuration.options, served)) {
      return fmt::format("the module's daemon runs with another {}", spec.name);
    }
  }
  return std::nullopt;
}

Choice beside_running_daemon(const FrontendRequest& wanted, const ModuleView& view) {
  const host::Record& record = view.daemon->record;
  if (record.phase == Phase::kStopping) return {Step::kWait, "the module's daemon to end"};
  const bool idle = record.phase == Phase::kServing && view.module->references == 1 && !view.awaited;
  const bool makes_way = idle && record.from_helper && view.daemon->pid > 0;
  if (const auto reason = mismatch(wanted, record.options))
    return {makes_way ? Step::kStopDaemon : Step::kFuse, *reason};
  if (makes_way && !same_value(kLocks, wanted.configuration.options, record.options)) return {Step::kStopDaemon};
  if (record.phase == Phase::kStarting) return {Step::kWait, "the module's daemon to reach the filer"};
  return {Step::kMount};
}

// Mounts that a daemon left behind come to life with the next one, so that must serve the very same.
Choice without_daemon(const FrontendRequest& wanted, const ModuleView& view) {
  if (view.module->references == 0) return {Step::kStartDaemon};
  if (!view.daemon) return {Step::kFuse, "the module has mounts left from a daemon that is not known"};
  const auto tree = served_tree(view.daemon->record.options);
  if (!mismatch(wanted, view.daemon->record.options) && tree->vfs.root == wanted.configuration.settings.vfs.root) {
    return {Step::kStartDaemon};
  }
  return {Step::kFuse, fmt::format("the module has mounts left from a daemon of {} with other settings",
                                   tree ? describe_tree(*tree) : "another release")};
}

bool sandbox_allows_cache(const Settings& settings) {
  const auto relative =
      std::filesystem::path(settings.cache_dir).lexically_normal().lexically_relative(host::kUnitsCacheDir);
  return !settings.caches_on_disk() || *relative.begin() != "..";
}

Choice best_choice(const FrontendRequest& wanted, const ModuleView& view) {
  const Settings& settings = wanted.configuration.settings;
  if (const auto reason = need_for_fuse(wanted)) return {Step::kFuse, *reason};
  if (!call_for_module(wanted, view)) return {Step::kFuse, "the default; frontend=kmod asks for the module"};
  if (!view.module) return {Step::kFuse, "the seaweedvfs module is not installed, or does not load"};
  if (view.module->version != kTestedModuleVersion && settings.frontend != FrontendKind::kModule) {
    return {Step::kFuse,
            fmt::format("the module is version {}, and only {} is tested", view.module->version, kTestedModuleVersion)};
  }
  const bool locks_differ = view.module->distributed_locks != settings.vfs.distributed_locks;
  if (locks_differ && (view.module->distributed_locks || states_locks(wanted))) {
    return {Step::kFuse,
            fmt::format("distributed-locks is {}, but the module was loaded with distributed_locks={}",
                        settings.vfs.distributed_locks ? "on" : "off", view.module->distributed_locks ? 1 : 0)};
  }
  if (view.daemon && view.daemon->running) return beside_running_daemon(wanted, view);
  if (view.device == ModuleView::Device::kUnusable) return {Step::kFuse, "/dev/seaweedvfs cannot be opened"};
  if (view.device == ModuleView::Device::kHeld)
    return {Step::kFuse, "a daemon that is not known holds /dev/seaweedvfs"};
  return without_daemon(wanted, view);
}

}  // namespace

std::optional<std::string> need_for_fuse(const FrontendRequest& wanted) {
  const Settings& settings = wanted.configuration.settings;
  if (settings.frontend == FrontendKind::kFuse) return "frontend=fuse";
  if (!settings.allow_other && last_value(wanted.configuration.options, "allow-other")) {
    return "the module can't keep other users out, as allow-other=false asks";
  }
  if ((settings.mount_flags.bits & MS_SYNCHRONOUS) != 0) return "the module ignores sync";
  if (!settings.mount_flags.security.empty()) return "the module's mounts share one SELinux context";
  if (settings.vfs.retry_time > kMaxModuleRetry && last_value(wanted.named, "retry-time")) {
    return fmt::format("the module allows a retry-time of at most {}", format_duration(kMaxModuleRetry));
  }
  return std::nullopt;
}

std::optional<std::string> call_for_module(const FrontendRequest& wanted, const ModuleView& view) {
  if (wanted.configuration.settings.frontend == FrontendKind::kModule) return "frontend=kmod";
  if (view.daemon && view.daemon->run_by_administrator()) return "the administrator runs the module's daemon";
  if (wanted.borrows_tree) return "only the module's daemon names a filer";
  if (!view.has_fuse) return "this host has no FUSE";
  return std::nullopt;
}

Result<Choice> choose_frontend(const FrontendRequest& wanted, const ModuleView& view) {
  const Settings& settings = wanted.configuration.settings;
  const bool insists = settings.frontend == FrontendKind::kModule;
  Choice choice = best_choice(wanted, view);
  if (choice.step == Step::kFuse && insists) {
    return fail(Errc::kUnavailable, "frontend=kmod, but {}; drop that option to get FUSE", choice.reason);
  }
  // Whoever insists may have widened the sandbox. If not, the daemon says how.
  const bool needs_daemon = choice.step == Step::kStartDaemon || choice.step == Step::kStopDaemon;
  if (needs_daemon && view.sandboxed && !insists && !sandbox_allows_cache(settings)) {
    choice = {Step::kFuse, fmt::format("the module's unit can keep a cache only in {}", host::kUnitsCacheDir)};
  }
  if (choice.step == Step::kFuse && !view.has_fuse && settings.frontend == FrontendKind::kAuto) {
    return fail(Errc::kUnavailable,
                "this host has no FUSE, and {}; run 'modprobe fuse', or give the container --device /dev/fuse",
                choice.reason);
  }
  return choice;
}

bool same_value(std::string_view name, const OptionValues& one, const OptionValues& other) {
  const OptionTable::Spec& spec = *known_options().find(name);
  return values_of(spec, one) == values_of(spec, other);
}

bool is_about_mounting(std::string_view name) {
  return std::ranges::count(kAboutMounting, name) != 0;
}

}  // namespace sw::helper
