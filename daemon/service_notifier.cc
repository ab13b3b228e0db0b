#include "daemon/service_notifier.h"

#include "common/base/service.h"
#include "daemon/host/module_state.h"

namespace sw {
namespace {

using Phase = host::Record::Phase;

// Mounts carry no address: they show whatever the daemon that has the device serves.
Status check_left_mounts(const Settings& settings, const std::filesystem::path& record_file) {
  const auto module = host::ModuleState::read();
  const auto earlier = host::read_record(record_file);
  if (!module || module->references <= 1 || !earlier) return {};
  const auto served = served_tree(earlier->record.options);
  if (!served || (share_a_filer(settings, *served) && settings.vfs.root == served->vfs.root)) return {};
  return fail(Errc::kInvalid,
              "the module still has mounts of {}, which would now show {}; unmount them first, or remove {} if "
              "those are the same files",
              describe_tree(*served), describe_tree(settings), record_file.string());
}

}  // namespace

Result<Configuration> ServiceNotifier::configure(const OptionValues& flags, bool greet_helper) {
  const auto name = last_value(flags, "unit");
  given_ = flags;
  if (!name) return reread();
  SW_ASSIGN(unit_, host::Unit::parse(*name));
  if (greet_helper) helper_ = host::WaitingHelper::find(*unit_);

  OptionValues implied;
  if (const auto handed = host::read_record(unit_->options_file())) {
    implied = handed->record.options;
    record_.from_helper = true;
  } else if (!handed.failed_with(Errc::kNotFound)) {
    return handed.error();
  } else if (const auto filer = unit_->filer()) {
    implied = {{"filer", *filer, *name}, {"mount", "", *name}};
  }
  given_ = overlay(implied, flags);
  return reread();
}

Result<Configuration> ServiceNotifier::reread() const {
  return Configuration::load(given_, unit_ ? kDefaultConfigFile : "");
}

bool ServiceNotifier::dismissed() const {
  std::error_code unknown;
  return unit_ && unit_->is_fuse() && !std::filesystem::exists(unit_->options_file(), unknown) && !unknown;
}

Status ServiceNotifier::starting(const Configuration& configuration, dev_t fuse_device) {
  const Settings& settings = configuration.settings;
  record_.options = configuration.options;
  record_.device = fuse_device;
  if (settings.frontend_to_serve() == FrontendKind::kModule) {
    const std::filesystem::path file = host::module_record_file(settings.state_dir);
    SW_TRY(check_left_mounts(settings, file));
    publication_ = host::Publication(file);
    serves_module_ = true;
  } else if (unit_) {
    publication_ = host::Publication(unit_->record_file());
  }
  const Status published = publication_.publish(record_);
  if (!published) return fail(Errc::kIo, "{}; run as root, or give --state-dir a directory", published.error().message);
  return {};
}

void ServiceNotifier::ready(std::string_view status, dev_t fuse_device) {
  record_.phase = Phase::kServing;
  record_.device = fuse_device;
  publish();
  service::ready(status);
  helper_.report({});
}

void ServiceNotifier::stopping() {
  service::stopping();
  record_.phase = Phase::kStopping;
  publish();
}

void ServiceNotifier::forget_options() {
  if (unit_) ::unlink(unit_->options_file().c_str());
}

void ServiceNotifier::ended(const Status& outcome) {
  if (!outcome) service::failed(outcome.error().message);
  if (!outcome && !serves_module_ && record_.phase == Phase::kStopping) {
    record_.failure = outcome.error().message;
    publish();
  }
  // The next daemon must learn whose mounts are left.
  const auto module = serves_module_ ? host::ModuleState::read() : std::nullopt;
  if (record_.failure.empty() && (!module || module->references == 0)) publication_.withdraw();
  helper_.report(outcome ? Error{Errc::kInterrupted, "the daemon was stopped while it started"} : outcome.error());
}

void ServiceNotifier::publish() {
  if (const Status published = publication_.publish(record_); !published) log::warning("{}", published.error().message);
}

}  // namespace sw
