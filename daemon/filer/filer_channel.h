// How a call to the filer is made, waited for and failed. Private to this folder.
#pragma once

#include <absl/synchronization/mutex.h>
#include <grpc/support/log.h>
#include <grpcpp/create_channel.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <thread>

#include "common/base/bytes.h"
#include "common/base/host_port.h"
#include "common/base/interrupt.h"
#include "common/base/log.h"
#include "common/base/retry.h"
#include "proto/filer.grpc.pb.h"

namespace sw {

// One call's deadline, and its cancellation when the calling thread is interrupted.
class Call {
 public:
  explicit Call(std::optional<Duration> timeout) : on_interrupt_(current_interrupt(), Cancel{&context}) {
    if (timeout) context.set_deadline(std::chrono::system_clock::now() + *timeout);
  }

  grpc::ClientContext context;

 private:
  struct Cancel {
    grpc::ClientContext* target;
    void operator()() const { target->TryCancel(); }
  };
  std::stop_callback<Cancel> on_interrupt_;
};

class FilerChannel {
 public:
  using Stub = filer_pb::SeaweedFiler::Stub;
  template <typename Request, typename Reply>
  using Method = std::unique_ptr<grpc::ClientAsyncResponseReader<Reply>> (Stub::*)(grpc::ClientContext*, const Request&,
                                                                                   grpc::CompletionQueue*);

  FilerChannel(HostPort address, Duration retry_time, const Clock& clock)
      : address_(std::move(address)), retry_time_(retry_time), clock_(clock), stub_(connect(address_)) {}

  Stub& stub() { return *stub_; }

  Duration timeout() const {
    return std::clamp<Duration>(retry_time_, std::chrono::seconds(5), std::chrono::seconds(30));
  }

  bool answered_within(Duration time) const { return answered_at_.load() > clock_.now() - time; }

  // One attempt at a call. It starts at once, and answer() must be called, once. The time limit is kept here, since a
  // deadline that gRPC knows of costs both ends a timer.
  template <typename Reply>
  class Started {
   public:
    template <typename Request>
    Started(FilerChannel& channel, Method<Request, Reply> method, const Request& request, Duration limit)
        : channel_(channel), call_(std::nullopt), deadline_(std::chrono::system_clock::now() + limit) {
      channel_.called_.store(true, std::memory_order_relaxed);
      (channel_.stub().*method)(&call_.context, request, &queue_)->Finish(&reply_, &status_, this);
    }

    Result<Reply> answer() {
      void* tag = nullptr;
      bool ok = false;
      if (queue_.AsyncNext(&tag, &ok, deadline_) == grpc::CompletionQueue::TIMEOUT) {
        call_.context.TryCancel();
        queue_.Next(&tag, &ok);
        if (status_.error_code() == grpc::CANCELLED) status_ = {grpc::DEADLINE_EXCEEDED, "Deadline Exceeded"};
      }
      if (!status_.ok()) return channel_.to_error(status_);
      channel_.answered_at_.store(channel_.clock_.now(), std::memory_order_relaxed);
      return std::move(reply_);
    }

   private:
    FilerChannel& channel_;
    grpc::CompletionQueue queue_;
    Call call_;
    const std::chrono::system_clock::time_point deadline_;
    Reply reply_;
    grpc::Status status_;
  };

  template <typename Request, typename Reply>
  Result<Reply> once(Method<Request, Reply> method, const Request& request, Duration limit) {
    return Started<Reply>(*this, method, request, limit).answer();
  }

  template <typename Attempt>
  auto patiently(Attempt attempt) {
    return retry_unavailable(clock_, retry_time_, attempt);
  }

  template <typename Request, typename Reply>
  Result<Reply> ask(Method<Request, Reply> method, const Request& request) {
    return patiently([&] { return once(method, request, timeout()); });
  }

  // Cancelling a change would leave it half made, so it ignores interrupts and is given longer.
  template <typename Request, typename Reply>
  Result<Reply> change(Method<Request, Reply> method, const Request& request, Duration least_limit = {}) {
    const InterruptScope shield({});
    return once(method, request, std::max(least_limit, 2 * timeout()));
  }

  // Waits for the one operation that is pending on a long-lived stream's queue, and says whether it succeeded.
  //
  // gRPC lets one waiting thread read the sockets for all. If that were this one, every other call's answer would take
  // a second wake-up, so while there are other calls it only looks in now and then.
  bool await_aside(grpc::CompletionQueue& queue) {
    using namespace std::chrono_literals;
    for (bool busy = true;;) {
      void* tag = nullptr;
      bool ok = false;
      const auto deadline = busy ? std::chrono::system_clock::time_point() : std::chrono::system_clock::now() + 250ms;
      if (queue.AsyncNext(&tag, &ok, deadline) != grpc::CompletionQueue::TIMEOUT) return ok;
      busy = called_.exchange(false, std::memory_order_relaxed);
      if (busy) std::this_thread::sleep_for(10ms);
    }
  }

  Error to_error(const grpc::Status& status) const {
    if (current_interrupt().stop_requested()) return interrupted_error();
    Error error = from_text(status.error_message());
    const grpc::StatusCode code = status.error_code();
    if (code == grpc::UNAVAILABLE || code == grpc::DEADLINE_EXCEEDED || code == grpc::CANCELLED) {
      error.code = Errc::kUnavailable;
    }
    if (code == grpc::UNIMPLEMENTED) error.code = Errc::kUnsupported;
    if (code == grpc::FAILED_PRECONDITION) error.code = Errc::kConflict;
    return error;
  }

  // Most failures have no code of their own. Only the end of the text counts: a path before it could say anything.
  Error from_text(std::string_view text) const {
    static constexpr std::array<std::pair<std::string_view, Errc>, 6> kEndings = {{
        {"no entry is found in filer store", Errc::kNotFound},
        {"existing entry is a directory", Errc::kIsDirectory},
        {"existing entry is a file", Errc::kNotDirectory},
        {"entry name too long", Errc::kNameTooLong},
        {"read only", Errc::kReadOnly},
        {"lock already owned", Errc::kWouldBlock},
    }};
    const auto* known =
        std::ranges::find_if(kEndings, [&](const auto& ending) { return text.ends_with(ending.first); });
    return fail(known == kEndings.end() ? Errc::kIo : known->second, "filer {}: {}", address_,
                text.substr(0, text.find('\n')));
  }

 private:
  static std::unique_ptr<Stub> connect(const HostPort& address) {
    ::gpr_set_log_function([](gpr_log_func_args* line) { log::trace("grpc: {}", line->message); });
    // Debian's Abseil is a debug build, which otherwise checks every lock of gRPC's against one global graph.
    absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
    grpc::ChannelArguments arguments;
    arguments.SetMaxReceiveMessageSize(256 * kMiB);
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    // Small calls are most of our work, so each goes through as little of gRPC as it can.
    arguments.SetInt(GRPC_ARG_MINIMAL_STACK, 1);
    arguments.SetInt(GRPC_ARG_ENABLE_DEADLINE_CHECKS, 1);
    arguments.SetInt(GRPC_ARG_ENABLE_CHANNELZ, 0);
    arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
    arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
    arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
    arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000);
    arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
    return filer_pb::SeaweedFiler::NewStub(
        grpc::CreateCustomChannel("dns:///" + address.str(), grpc::InsecureChannelCredentials(), arguments));
  }

  const HostPort address_;
  const Duration retry_time_;
  const Clock& clock_;
  const std::unique_ptr<Stub> stub_;
  std::atomic<bool> called_ = false;
  std::atomic<Instant> answered_at_ = Instant::min();
};

}  // namespace sw
