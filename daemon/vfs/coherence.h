#pragma once

#include <atomic>
#include <set>

#include "common/base/mutex.h"
#include "daemon/vfs/files.h"

namespace sw {

// Carries other clients' changes to what is cached here and in the kernel. While the stream is up to date, names and
// attributes may be kept for long. It is also what reaches open files, and follows one that is renamed.
//
// Events can be late, out of order or lost, so each is only a reason to ask the filer, and open files are also checked
// now and then without one.
class Coherence final : private EventListener {
 public:
  // It works on threads of its own until it is destroyed. What it is given must outlive it.
  Coherence(Tree& tree, Filer& filer, HiddenFiles& hidden, KernelCache& kernel, const VfsOptions& options,
            const Clock& clock, Files& files);

 private:
  void watch();
  void on_event(const Event& event) override;
  void on_progress(const StreamProgress& progress) override;
  std::shared_ptr<Node> node_at(const FilerPath& path) const;
  void follow(const Event::Side& before, const std::optional<Event::Side>& after);
  void follow(const std::shared_ptr<Node>& node, const Event::Side& before, const std::optional<Event::Side>& after);
  void invalidate(const std::shared_ptr<Node>& node, bool name_too = false);
  void check_open_files();
  void start_audit();
  void audit(Instant began);

  Tree& tree_;
  Filer& filer_;
  HiddenFiles& hidden_;
  KernelCache& kernel_;
  const VfsOptions& options_;
  const Clock& clock_;
  Files& files_;

  // Where renames have lately taken nodes. One keeps its old name until it has been checked, and a second rename can
  // come before that. Only the watcher's.
  std::multimap<FilerPath, std::weak_ptr<Node>> followed_;

  // Only the watcher's.
  std::optional<WallTime> seen_until_;

  Mutex mutex_;
  std::set<NodeId> queued_ SW_GUARDED_BY(mutex_);
  std::atomic<bool> audit_due_ = false;

  ThreadPool auditor_;
  ThreadPool checkers_;
  Periodic watcher_;
  Periodic timer_;
};

}  // namespace sw
