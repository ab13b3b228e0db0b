#include "daemon/frontend/fuse/fuse_mount.h"

#include <fcntl.h>
#include <linux/fuse.h>
#include <sys/mount.h>
#include <sys/uio.h>

#include <array>
#include <cstdio>

#include "common/base/log.h"
#include "common/base/parse.h"
#include "daemon/frontend/fuse/connection.h"
#include "daemon/frontend/fuse/notifier.h"
#include "daemon/frontend/fuse/operations.h"
#include "daemon/frontend/fuse/receivers.h"
#include "daemon/frontend/fuse/wire.h"
#include "daemon/host/mount_table.h"

namespace sw::fuse {
namespace {

constexpr std::uint64_t kKernelReadAhead = kMiB;

// While mounting, libfuse's complaint becomes part of our one line.
thread_local std::string* complaint = nullptr;

void on_libfuse_message(fuse_log_level /*level*/, const char* format, va_list arguments) {
  std::array<char, 512> text{};
  std::vsnprintf(text.data(), text.size(), format, arguments);
  if (complaint != nullptr) {
    *complaint = trim(text.data());
  } else {
    log::warning("{}", trim(text.data()));
  }
}

// The reply to INIT is always the first thing that libfuse writes.
ssize_t write_reply(int fd, iovec* pieces, int count, void* context) {
  if (static_cast<Context*>(context)->repeating_init) return 0;
  std::atomic<bool>& answered = static_cast<Context*>(context)->init_answered;
  if (!answered.load() && !answered.exchange(true) && count == 2 && pieces[1].iov_len >= sizeof(fuse_init_out)) {
    complete_init_reply(current_request(), *static_cast<fuse_init_out*>(pieces[1].iov_base));
  }
  return ::writev(fd, pieces, count);
}

ssize_t read_request(int fd, void* buffer, std::size_t size, void* /*context*/) {
  return ::read(fd, buffer, size);
}

// For fusermount3, which mounts for those who may not, and insists on nosuid and nodev.
std::string mount_options(const MountSettings& settings) {
  std::string options = "-odefault_permissions,subtype=seaweedvfs,fsname=";
  for (const char c : settings.source) options += (c == ',' || c == '\\' ? "\\" : "") + std::string(1, c);
  if (settings.flags.read_only()) options += ",ro";
  if ((settings.flags.bits & MS_NOEXEC) != 0) options += ",noexec";
  if ((settings.flags.bits & MS_SYNCHRONOUS) != 0) options += ",sync";
  if (settings.allow_other) options += ",allow_other";
  return options;
}

class Session final : public Frontend {
 public:
  Session(MountSettings settings, handover::Bundle& bundle) : settings_(std::move(settings)), bundle_(bundle) {}

  FrontendKind kind() const override { return FrontendKind::kFuse; }

  void reject_requests() override {
    if (inherit_requests()) fuse::reject_requests(clone_.get(), unanswered_);
  }

  Status start(Vfs& vfs, std::function<void()> on_gone) override {
    context_.vfs = &vfs;
    context_.notifier = &notifier_;
    saved_mount_ = handover::Slot(&bundle_.store());
    context_.save_init = [this](Bytes init) { save_mount(init); };
    SW_TRY(open_session());
    SW_TRY(bundle_.inherited() ? resume() : mount());
    bundle_.take_charge();
    notifier_.start(
        {.session = session_.get(),
         .vfs = &vfs,
         .connection = connection_.get(),
         .outlives_us = handover::Bundle::has_keeper() && bundle_.descriptors().contains(host::kConnection)});
    receivers_.emplace(
        session_.get(), context_, settings_.memory_budget, std::exchange(unanswered_, {}),
        [this] { settings_.point.set_read_ahead(kKernelReadAhead); }, std::move(on_gone));
    for (const NodeRef& node : vfs.open_files()) {
      if (!node.kernel_pages_current()) invalidate_pages(node.id());
    }
    return {};
  }

  void hand_over() override {
    context_.backlog.start_collecting();
    stop_serving();
    context_.vfs->hand_over();
    bundle_.store().retain_all();
    for (std::uint64_t turn = 0; std::string & request : context_.backlog.take()) {
      handover::Slot slot(&bundle_.store());
      handover::SavedRequest saved;
      saved.set_bytes(std::move(request));
      save(slot, ++turn, saved);
    }
    for (const auto& [thread, repeat] : context_.repeats.save()) {
      handover::Slot slot(&bundle_.store());
      save(slot, thread, repeat);
    }
    bundle_.keep(host::kRequests, ::fuse_session_fd(session_.get()));
  }

  Status stop() override {
    const std::uint64_t lost_before = context_.lost_at_release;
    // Dropping a file's pages first writes out those that were changed through a mapping.
    for (const NodeRef& node : context_.vfs->open_files(true)) invalidate_pages(node.id());
    receivers_->interrupt_all();
    stop_serving();
    unmount();
    const std::uint64_t lost = context_.lost_at_release - lost_before;
    if (lost > 0) return fail(Errc::kIo, "the last writes to {} mapped files could not be stored", lost);
    return {};
  }

  void invalidate_attributes(NodeId node) override {
    if (context_.hears_of(node)) notifier_.invalidate_attributes(node);
  }

  void invalidate_pages(NodeId node) override { notifier_.invalidate_pages(node); }
  bool await_page_invalidations(NodeId node) override {
    return notifier_.finish_invalidations(node, kInvalidationTimeout).ok();
  }
  void invalidate_written_pages(NodeId node, ByteRange range, Duration timeout) override {
    notifier_.invalidate_written_pages(node, range, timeout);
  }
  Status invalidate_pages_now(NodeId node) override { return notifier_.invalidate_pages_now(node); }
  void invalidate_name(NodeId parent, std::string name) override { notifier_.invalidate_name(parent, name); }
  void await_name_invalidations() override { notifier_.await_name_invalidations(); }
  void take_back_name(NodeId parent, const std::string& name) override { notifier_.invalidate_name(parent, name); }
  void release(std::span<const UnusedNode> nodes) override { notifier_.release(nodes); }

  void fill_pages(NodeId node, std::span<const Bytes> pieces) override {
    store_pages(::fuse_session_fd(session_.get()), raw(node), pieces);
  }

 private:
  void stop_serving() {
    context_.vfs->stop_lock_waits();
    notifier_.stop();
    receivers_.reset();
  }

  Status open_session() {
    ::fuse_set_log_func(on_libfuse_message);
    std::string program = "sw-rdma-kd";
    if (context_.vfs->options().read_only) settings_.flags.bits |= MS_RDONLY;
    std::string options = mount_options(settings_);
    const fuse_lowlevel_ops table = operations(context_.vfs->options());
    std::array words = {program.data(), options.data()};
    fuse_args arguments = FUSE_ARGS_INIT(words.size(), words.data());
    session_.reset(::fuse_session_new(&arguments, &table, sizeof table, &context_));
    ::fuse_opt_free_args(&arguments);
    return session_ ? Status() : fail(Errc::kIo, "libfuse does not take the options {}", options);
  }

  Status mount() {
    auto connection = mount_directly();
    if (connection.failed_with(Errc::kNotPermitted)) connection = mount_by_fusermount();
    settings_.point.directory.reset();
    if (!connection) {
      return fail(Errc::kIo,
                  "cannot mount on {} ({}); run as root with CAP_SYS_ADMIN, or install fuse3 and own the directory",
                  settings_.point.path.string(), connection.error().message);
    }
    connection_ = *std::move(connection);
    device_ = host::mount_on(settings_.point.path).value_or(host::Mount()).device;
    save_mount({});
    UniqueFd clone = clone_connection(connection_.get());
    if (clone) bundle_.keep(host::kConnection, connection_.get());
    read_from(clone ? std::move(clone) : handover::duplicate(connection_.get()));
    return {};
  }

  // Takes the requests that the earlier daemon has left to this one, and the descriptor to answer them on.
  Status inherit_requests() {
    if (clone_) return {};
    connection_ = handover::duplicate(bundle_.descriptors().find(host::kConnection)->second.get());
    // After a crash there is no such descriptor, and the kernel has failed them.
    clone_ = bundle_.take(host::kRequests);
    for (const auto& [turn, request] : bundle_.saved().requests) {
      if (clone_ && request.bytes().size() >= sizeof(fuse_in_header)) unanswered_.push_back(request.bytes());
    }
    if (!clone_) clone_ = clone_connection(connection_.get());
    return clone_ ? Status() : system_error("cannot clone the FUSE connection", errno);
  }

  Status resume() {
    SW_TRY(inherit_requests());
    read_from(std::move(clone_));
    context_.repeats.restore(bundle_.saved().repeats);
    handover::SavedFuseMount saved = bundle_.saved().fuse_mount.at(0);
    device_ = saved.device();
    save_mount({});
    if (saved.init().size() < sizeof(fuse_in_header)) return {};
    context_.repeating_init = context_.init_answered = true;
    process(session_.get(), context_, std::as_writable_bytes(std::span(*saved.mutable_init())));
    context_.repeating_init = false;
    return {};
  }

  void read_from(UniqueFd requests) {
    static constexpr fuse_custom_io kIo{.writev = write_reply, .read = read_request};
    ::fuse_session_custom_io(session_.get(), &kIo, requests.release());
  }

  void save_mount(Bytes init) {
    handover::SavedFuseMount saved;
    saved.set_point(settings_.point.path.string());
    saved.set_device(device_);
    saved.set_init(std::string(as_text(init)));
    save(saved_mount_, 0, saved);
  }

  Result<UniqueFd> mount_by_fusermount() {
    std::string reason = "fusermount3 failed";
    complaint = &reason;
    const bool mounted = ::fuse_session_mount(session_.get(), settings_.point.path.c_str()) == 0;
    complaint = nullptr;
    if (!mounted) return Error{Errc::kIo, reason};
    return UniqueFd(::fuse_session_fd(session_.get()));  // read_from() gives the session another
  }

  // libfuse would walk the path, which hangs under a pending automount, and it knows only some of the flags.
  Result<UniqueFd> mount_directly() {
    UniqueFd connection(::open("/dev/fuse", O_RDWR | O_CLOEXEC));
    const std::string data =
        fmt::format("fd={},rootmode={:o},user_id={},group_id={},default_permissions{}{}{}", connection.get(), S_IFDIR,
                    ::getuid(), ::getgid(), settings_.allow_other ? ",allow_other" : "",
                    settings_.flags.security.empty() ? "" : ",", settings_.flags.security);
    if (::mount(settings_.source.c_str(), path_through(settings_.point.directory.get()).c_str(), host::kFuseType,
                settings_.flags.bits, data.c_str()) != 0) {
      return system_error("mount", errno, errno == EPERM || errno == EACCES ? Errc::kNotPermitted : Errc::kIo);
    }
    return connection;
  }

  void unmount() {
    // Once the kernel has ended the connection, the path and even the device number may be a new mount's.
    const bool ended = handover::connection_has_ended(connection_.get());
    // Closes the connection, so that unmounting can't wait for us, and leaves libfuse something to close.
    connection_.reset();
    ::dup3(UniqueFd(::open("/dev/null", O_RDWR | O_CLOEXEC)).get(), ::fuse_session_fd(session_.get()), O_CLOEXEC);
    if (!ended) host::detach_mount(settings_.point.path, device_);
  }

  MountSettings settings_;
  handover::Bundle& bundle_;
  UniqueFd connection_;
  UniqueFd clone_;  // until the session has it
  std::vector<std::string> unanswered_;
  dev_t device_ = 0;
  handover::Slot saved_mount_;
  Context context_;
  std::unique_ptr<fuse_session, decltype(&::fuse_session_destroy)> session_{nullptr, &::fuse_session_destroy};
  std::optional<Receivers> receivers_;
  Notifier notifier_;
};

}  // namespace

std::unique_ptr<Frontend> make_fuse_mount(MountSettings settings, handover::Bundle& bundle) {
  return std::make_unique<Session>(std::move(settings), bundle);
}

}  // namespace sw::fuse
