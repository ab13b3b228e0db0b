#include "daemon/frontend/kmod/module_frontend.h"

#include <shared_mutex>

#include "common/base/log.h"
#include "daemon/frontend/kmod/inherited_cache.h"
#include "daemon/frontend/kmod/operations.h"
#include "daemon/frontend/kmod/receivers.h"
#include "daemon/host/module_state.h"

namespace sw::kmod {
namespace {

// The requests that queue meanwhile have 30 s in all.
constexpr Duration kTimeToFinish = std::chrono::seconds(10);

// The parameter is fixed when the module is loaded, and without it no lock reaches the daemon.
void warn_of_local_locks(const VfsOptions& options) {
  const auto module = host::ModuleState::read();
  if (!options.distributed_locks || !module || module->distributed_locks) return;
  log::warning("the module has distributed_locks=0, so locks hold only on this host; load it with distributed_locks=1");
}

class ModuleFrontend final : public Frontend {
 public:
  ModuleFrontend(Device device, std::unique_ptr<DirtyMarks> marks, handover::Bundle& bundle)
      : device_(std::move(device)), marks_(std::move(marks)), bundle_(bundle) {}

  FrontendKind kind() const override { return FrontendKind::kModule; }

  Status start(Vfs& vfs, std::function<void()> on_gone) override {
    warn_of_local_locks(vfs.options());
    const std::lock_guard lock(mutex_);
    inherited_cache_.emplace(handover::RestoredState{&bundle_.store(), bundle_.saved()}, device_);
    if (!bundle_.inherited()) bundle_.keep(host::kDevice, device_.descriptor());
    bundle_.take_charge();
    inodes_.emplace(vfs, bundle_.store());
    pusher_.emplace(device_, vfs.clock());
    context_.emplace(vfs, *inodes_, *pusher_, *marks_);
    receivers_.emplace(
        device_, vfs.clock(), bundle_.store(),
        [this](const Request& request, MutableBytes buffer) { return serve(*context_, request, buffer); },
        std::move(on_gone));
    inherited_cache_->push(*inodes_, *pusher_);
    serving_ = true;
    return {};
  }

  // The module names files by path, so the next daemon needs none of our nodes. What is lost here stays marked for it.
  void hand_over() override {
    Vfs& vfs = context_->vfs;
    bundle_.store().retain_all();
    inherited_cache_.reset();
    pusher_->stop();
    receivers_->finish(kTimeToFinish);
    static_cast<void>(stop());
    static_cast<void>(vfs.finish());
  }

  Status stop() override {
    inherited_cache_.reset();
    pusher_->stop();
    receivers_.reset();
    {
      const std::lock_guard lock(mutex_);
      serving_ = false;
    }
    // Before a successor can open the device and take the marks for losses.
    Status closed = context_->files.close_all();
    context_.reset();
    device_.close();
    return closed;
  }

  // A push would drop the pages too. What has really changed arrives through the other calls.
  void invalidate_attributes(NodeId /*node*/) override {}

  void invalidate_pages(NodeId node) override { changed_elsewhere(node); }

  Status invalidate_pages_now(NodeId node) override {
    const std::shared_lock lock(mutex_);
    if (const InodePtr inode = serving_ ? inodes_->find(node) : nullptr) pusher_->push_now(*inode);
    return {};
  }

  void invalidate_name(NodeId parent, std::string /*name*/) override { changed_elsewhere(parent); }

  void changed_elsewhere(NodeId node) override {
    const std::shared_lock lock(mutex_);
    if (const InodePtr inode = serving_ ? inodes_->find(node) : nullptr) pusher_->push_with_names(inode);
  }

  void missed_changes() override {
    const std::shared_lock lock(mutex_);
    if (!serving_) return;
    for (const InodePtr& inode : inodes_->all()) pusher_->push(inode);
  }

 private:
  Device device_;
  const std::unique_ptr<DirtyMarks> marks_;
  handover::Bundle& bundle_;

  std::shared_mutex mutex_;
  bool serving_ = false;
  std::optional<Inodes> inodes_;
  std::optional<Pusher> pusher_;
  std::optional<Context> context_;
  std::optional<Receivers> receivers_;
  std::optional<InheritedCache> inherited_cache_;
};

}  // namespace

Result<std::unique_ptr<Frontend>> make_module_frontend(const ModuleSettings& settings, handover::Bundle& bundle) {
  // First, so that a directory on one of the module's mounts fails rather than waits for us.
  auto marks = DirtyMarks::open(settings.state_dir);
  std::optional<int> inherited = settings.device_fd;
  if (const auto kept = bundle.descriptors().find(host::kDevice); kept != bundle.descriptors().end()) {
    inherited = handover::duplicate(kept->second.get()).release();
  }
  SW_ASSIGN(Device device, Device::open(inherited));
  SW_TRY(marks);
  SW_TRY((*marks)->inherit(device.unused()));
  if (settings.io_uring) log::info("--io-uring is not implemented; the plain transport is in use");
  return std::make_unique<ModuleFrontend>(std::move(device), *std::move(marks), bundle);
}

}  // namespace sw::kmod
