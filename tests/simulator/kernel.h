#pragma once

#include <linux/fuse.h>

#include <map>

#include "daemon/frontend/fuse/repeats.h"
#include "daemon/vfs/vfs.h"
#include "tests/sharing/workload.h"

namespace sw::sim {

// Turns one program's system calls into calls on a Vfs, as Linux and the FUSE frontend do: it walks paths through the
// names that it has cached, and repeats a call once after ESTALE. It has no page cache. Only KernelCache's calls may
// come from other threads.
class Kernel final : public sharing::Host, public KernelCache {
 public:
  struct Options {
    bool caches_names = false;
    bool reports_walks = true;
  };

  explicit Kernel(Options options) : options_(options) {}

  void mount(Vfs& vfs) { vfs_ = &vfs; }

  int perform(sharing::Call& call) override;

  // Reports the last close, if it has not yet, and forgets some nodes.
  void idle();

  void invalidate_attributes(NodeId /*node*/) override {}
  void invalidate_pages(NodeId /*node*/) override {}
  Status invalidate_pages_now(NodeId /*node*/) override { return {}; }
  void invalidate_name(NodeId parent, std::string name) override;
  void take_back_name(NodeId parent, const std::string& name) override { invalidate_name(parent, name); }

 private:
  struct Dentry {
    NodeId node{};
    FileKind kind{};
    Instant expires;
  };

  struct Descriptor {
    NodeId node{};
    HandleId handle{};
    bool directory = false;
    bool locked = false;
  };

  // The last name of a path, and the directories above it.
  struct Parent {
    Name name;
    std::set<NodeId> ancestors;
  };

  Status by_path(const sharing::Call& call);
  Status by_descriptor(sharing::Call& call);
  Status open(const Name& name, sharing::OpenMode mode);
  Status open_found(const Dentry& found, sharing::OpenMode mode);
  Status truncate(NodeId node, std::uint64_t size);
  Status rename(const Parent& from, const Parent& to, bool may_replace);
  Status check_free(const Name& name);
  void send_release(std::optional<Descriptor>& descriptor);

  Result<Parent> walk(const std::string& path);
  Result<Dentry> look_up(const Name& name, bool revalidate = false);
  Result<Dentry> ask(const Name& name);
  Dentry remember(const Name& name, const Attributes& attributes);
  void forget_name(const Name& name);

  // Calls `send` with the Repeats::Attempt of a request.
  template <typename Send>
  auto request(fuse_opcode opcode, fuse::Repeats::Ends ends, Send send);

  const Options options_;
  Vfs* vfs_ = nullptr;
  fuse::Repeats repeats_;
  std::map<Name, Dentry> dentries_;
  std::map<NodeId, std::uint64_t> references_;
  std::optional<Descriptor> file_;
  std::optional<Descriptor> closed_;  // but not yet released
  bool repeating_ = false;
  bool may_repeat_ = true;

  Mutex mutex_;
  std::multimap<Instant, Name> invalidations_ SW_GUARDED_BY(mutex_);  // by when they take effect
};

}  // namespace sw::sim
