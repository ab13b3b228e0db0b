#include "tests/simulator/kernel.h"

#include "common/base/log.h"
#include "common/base/parse.h"
#include "daemon/frontend/posix.h"
#include "tests/simulator/scheduler.h"

namespace sw::sim {
namespace {

using namespace std::chrono_literals;
using sharing::OpenMode;
using sharing::Syscall;
using Attempt = fuse::Repeats::Attempt;

constexpr Caller kProgram{100};
constexpr LockOwner kProcess{1};

fuse_in_header header_for(fuse_opcode opcode, NodeId node) {
  return {.opcode = opcode, .nodeid = raw(node), .pid = static_cast<std::uint32_t>(kProgram)};
}

Instant now() {
  return system_clock().now();
}

}  // namespace

template <typename Send>
auto Kernel::request(fuse_opcode opcode, fuse::Repeats::Ends ends, Send send) {
  const fuse_in_header header = header_for(opcode, ends[opcode == FUSE_LINK ? 1 : 0]);
  Attempt attempt = repeats_.take(header, ends, now());
  if (!options_.reports_walks) attempt.walk = {};
  auto result = send(attempt);
  if (result.failed_with(Errc::kStale)) repeats_.refuse(header, now());
  return result;
}

int Kernel::perform(sharing::Call& call) {
  delay(random_up_to(one_in(16) ? Duration(5ms) : 50us));
  if (one_in(2)) send_release(closed_);
  if (log::enabled(log::Level::kTrace, log::Component::kMain)) log::trace("begins: {}", describe(call));
  repeating_ = false;
  may_repeat_ = true;
  Status status = call.uses_descriptor() ? by_descriptor(call) : by_path(call);
  if (status.failed_with(Errc::kStale) && !call.uses_descriptor() && may_repeat_) {
    log::trace("host {} repeats: {}", call.host, status.error().message);
    repeating_ = true;
    status = by_path(call);
  }
  stop_if_killed();
  log::trace("host {} ends: {}", call.host, status ? "ok" : status.error().message);
  return status ? 0 : errno_for(status.error());
}

void Kernel::idle() {
  send_release(closed_);
  if (one_in(8)) dentries_.clear();
  std::erase_if(references_, [&](const auto& held) {
    const auto leads_there = [&](const auto& cached) { return cached.second.node == held.first; };
    if (std::ranges::any_of(dentries_, leads_there)) return false;
    vfs_->forget(held.first, held.second);
    return true;
  });
}

void Kernel::invalidate_name(NodeId parent, std::string name) {
  const MutexLock lock(mutex_);
  invalidations_.emplace(now() + random_up_to(500us), Name{parent, std::move(name)});
}

Status Kernel::by_path(const sharing::Call& call) {
  SW_ASSIGN(const Parent parent, walk(call.path));
  const Name& name = parent.name;
  if (call.syscall == Syscall::kOpen) return open(name, call.mode);
  if (call.is_rename()) {
    SW_ASSIGN(const Parent to, walk(call.new_path));
    return rename(parent, to, call.syscall == Syscall::kRename);
  }
  if (call.syscall == Syscall::kMkdir) {
    SW_TRY(check_free(name));
    SW_ASSIGN(const Attributes made, request(FUSE_MKDIR, {name.parent}, [&](const Attempt& attempt) {
                return vfs_->make(name, {.kind = FileKind::kDirectory, .permissions = 0755}, attempt.walk);
              }));
    remember(name, made);
    return {};
  }

  SW_ASSIGN(const Dentry found, look_up(name));
  if (call.syscall == Syscall::kTruncate) return truncate(found.node, call.offset);
  if (call.syscall == Syscall::kLink) {
    SW_ASSIGN(const Parent to, walk(call.new_path));
    SW_TRY(check_free(to.name));
    SW_ASSIGN(const Attributes linked, request(FUSE_LINK, {found.node, to.name.parent}, [&](const Attempt& attempt) {
                return vfs_->link(found.node, to.name, attempt.walk);
              }));
    remember(to.name, linked);
    return {};
  }
  const bool unlinks = call.syscall == Syscall::kUnlink;
  Status removed = request(unlinks ? FUSE_UNLINK : FUSE_RMDIR, {name.parent}, [&](const Attempt& attempt) {
    return unlinks ? vfs_->unlink(name, attempt.walk) : vfs_->remove_directory(name, attempt.walk);
  });
  if (removed || removed.failed_with(Errc::kNotFound)) forget_name(name);
  return removed;
}

// mkdir and link are not repeated if this lookup fails.
Status Kernel::check_free(const Name& name) {
  const auto found = look_up(name, true);
  if (found.failed_with(Errc::kNotFound)) return {};
  may_repeat_ = false;
  return found ? Error{Errc::kExists} : found.error();
}

Status Kernel::open(const Name& name, OpenMode mode) {
  const auto found = look_up(name, mode == OpenMode::kExclusive);
  if (found) return mode == OpenMode::kExclusive ? Error{Errc::kExists} : open_found(*found, mode);
  if (mode < OpenMode::kCreate || !found.failed_with(Errc::kNotFound)) return found.error();
  SW_ASSIGN(const CreatedFile created, request(FUSE_CREATE, {name.parent}, [&](const Attempt& attempt) {
              return vfs_->create(name, {.permissions = 0644, .writer = kProgram},
                                  {.writable = true, .repeatable = attempt.repeatable, .mappable = true, .user = 0},
                                  mode == OpenMode::kCreate ? IfExists::kTruncate : IfExists::kFail, attempt.walk);
            }));
  file_ = {remember(name, created.attributes).node, created.file.handle};
  return {};
}

Status Kernel::open_found(const Dentry& found, OpenMode mode) {
  const bool directory = found.kind == FileKind::kDirectory;
  const auto send = [&](const Attempt& attempt) -> Result<HandleId> {
    if (directory) return vfs_->open_directory(found.node, attempt.walk);
    const OpenOptions how{
        .writable = mode != OpenMode::kRead, .repeatable = attempt.repeatable, .mappable = true, .user = 0};
    SW_ASSIGN(const OpenedFile opened, vfs_->open(found.node, how, attempt.walk));
    return opened.handle;
  };
  SW_ASSIGN(const HandleId handle, request(directory ? FUSE_OPENDIR : FUSE_OPEN, {found.node}, send));
  file_ = {found.node, handle, directory};
  Status truncated = mode == OpenMode::kCreate ? truncate(found.node, 0) : Status();
  if (!truncated) send_release(file_);
  return truncated;
}

Status Kernel::truncate(NodeId node, std::uint64_t size) {
  SW_TRY(request(FUSE_SETATTR, {node}, [&](const Attempt& attempt) {
    return vfs_->set_attributes(node, {.size = size}, kProgram, attempt.walk);
  }));
  return {};
}

Status Kernel::rename(const Parent& from, const Parent& to, bool may_replace) {
  SW_ASSIGN(const Dentry source, look_up(from.name));
  const auto target = look_up(to.name, true);
  if (!target.failed_with(Errc::kNotFound)) SW_TRY(target);
  if (target && !may_replace) return Error{Errc::kExists};
  if (to.ancestors.contains(source.node)) return Error{Errc::kInvalid};
  if (target && from.ancestors.contains(target->node)) return Error{Errc::kNotEmpty};
  if (target && target->node == source.node) return {};
  Status renamed = request(FUSE_RENAME2, {from.name.parent, to.name.parent}, [&](const Attempt& attempt) {
    return vfs_->rename(from.name, to.name, {may_replace, attempt.repeatable}, attempt.walk);
  });
  if (!renamed && !renamed.failed_with(Errc::kNotFound)) return renamed;
  forget_name(to.name);
  if (!renamed) forget_name(from.name);
  if (dentries_.erase(from.name) > 0) dentries_[to.name] = source;
  return renamed;
}

Status Kernel::by_descriptor(sharing::Call& call) {
  Descriptor& file = *file_;
  if (call.syscall == Syscall::kLock) {
    file.locked = true;
    return vfs_->try_lock(file.node, {.family = LockFamily::kFlock,
                                      .mode = LockMode::kExclusive,
                                      .owner = LockOwner{raw(file.handle)},
                                      .handle = file.handle});
  }
  if (call.syscall == Syscall::kWrite) {
    SW_TRY(vfs_->write(file.handle, call.offset, as_bytes(call.data),
                       call.mode == OpenMode::kAppend ? WriteKind::kAppend : WriteKind::kAtOffset));
    return {};
  }
  if (call.syscall == Syscall::kRead) {
    SW_TRY(vfs_->attributes(file.node));
    SW_ASSIGN(const ReadReply reply, vfs_->read(file.handle, {0, 4 * kKiB}, ReadDestination::kPageCache));
    call.data.resize(reply.size());
    reply.copy_to(std::as_writable_bytes(std::span(call.data)));
    return {};
  }
  if (!file.directory) repeats_.end_call(header_for(FUSE_FLUSH, file.node));
  Status flushed = file.directory ? Status() : vfs_->flush(file.node, file.handle, kProcess);
  send_release(closed_);
  closed_ = std::exchange(file_, std::nullopt);
  if (closed_->locked) send_release(closed_);
  return flushed;
}

void Kernel::send_release(std::optional<Descriptor>& descriptor) {
  if (descriptor && descriptor->directory) vfs_->close_directory(descriptor->handle);
  if (descriptor && !descriptor->directory) vfs_->release(descriptor->node, descriptor->handle);
  descriptor.reset();
}

Result<Kernel::Parent> Kernel::walk(const std::string& path) {
  const std::vector<std::string> components = split_list(path, '/');
  Parent parent{{kRootNode, components.front()}};
  for (const std::string& next : std::span(components).subspan(1)) {
    SW_ASSIGN(const Dentry directory, look_up(parent.name));
    // For the check of its permissions, if its attributes have expired.
    if (one_in(4)) {
      const auto checked = vfs_->attributes(directory.node);
      if (checked.failed_with(Errc::kStale)) repeats_.refuse(header_for(FUSE_GETATTR, directory.node), now());
      SW_TRY(checked);
    }
    parent.ancestors.insert(directory.node);
    parent.name = {directory.node, next};
  }
  return parent;
}

Result<Kernel::Dentry> Kernel::look_up(const Name& name, bool revalidate) {
  {
    const MutexLock lock(mutex_);
    while (!invalidations_.empty() && invalidations_.begin()->first <= now())
      forget_name(invalidations_.extract(invalidations_.begin()).mapped());
  }
  if (const auto cached = dentries_.find(name); cached != dentries_.end()) {
    const Dentry known = cached->second;
    if (!revalidate && !repeating_ && now() < known.expires) return known;
    if (const auto again = ask(name); again && again->node == known.node) return again;
    dentries_[name] = known;
    forget_name(name);
  }
  return ask(name);
}

Result<Kernel::Dentry> Kernel::ask(const Name& name) {
  using enum fuse::Repeats::Revalidation;
  const fuse_in_header header = header_for(FUSE_LOOKUP, name.parent);
  const Vfs::Lookup answer = vfs_->lookup(name, repeats_.begin_lookup(header, name.text, now()));
  const bool stale = answer.found.failed_with(Errc::kStale);
  if (!stale || !answer.may_be_cached) repeats_.end_lookup(header, answer.found ? answer.found->node : NodeId{}, now());
  if (stale) repeats_.refuse(header, now(), answer.may_be_cached ? kPossible : kNo);
  SW_TRY(answer.found);
  return remember(name, *answer.found);
}

Kernel::Dentry Kernel::remember(const Name& name, const Attributes& attributes) {
  ++references_[attributes.node];
  const Instant expires = options_.caches_names ? now() + attributes.name_valid_for : Instant::min();
  return dentries_[name] = {attributes.node, attributes.kind, expires};
}

// With all that is cached below it.
void Kernel::forget_name(const Name& name) {
  const auto dropped = dentries_.extract(name);
  while (dropped) {
    const auto child = dentries_.lower_bound({dropped.mapped().node, ""});
    if (child == dentries_.end() || child->first.parent != dropped.mapped().node) break;
    forget_name(Name(child->first));
  }
}

}  // namespace sw::sim
