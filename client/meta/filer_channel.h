// How a call to the filer is made, waited for and failed. Private to this directory.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <thread>

#include "client/env/env.h"
#include "client/meta/call.h"
#include "client/meta/filer_set.h"
#include "common/base/interrupt.h"
#include "common/base/retry.h"

namespace sw {

// Safe from any thread. The set and the Env must outlive it.
class FilerChannel {
 public:
  using Stub = filer_pb::SeaweedFiler::Stub;
  using Connection = std::shared_ptr<FilerConnection>;
  template <typename Request, typename Reply>
  using Method = std::unique_ptr<grpc::ClientAsyncResponseReader<Reply>> (Stub::*)(grpc::ClientContext*, const Request&,
                                                                                   grpc::CompletionQueue*);

  static constexpr std::chrono::milliseconds kInterruptDelay{500};

  FilerChannel(FilerSet& filers, Duration retry_time, Env& env) : filers_(filers), retry_time_(retry_time), env_(env) {}

  Duration timeout() const {
    return std::clamp<Duration>(retry_time_, std::chrono::seconds(5), std::chrono::seconds(30));
  }

  // One attempt at a call. It starts at once, and answer() must be called, once. The time limit is kept here, since a
  // deadline that gRPC knows of costs both ends a timer.
  template <typename Reply>
  class Started {
   public:
    template <typename Request>
    Started(FilerChannel& channel, Method<Request, Reply> method, const Request& request, Duration limit)
        : channel_(channel),
          connection_(channel.filers_.current()),
          call_(*connection_, std::nullopt),
          deadline_(std::chrono::system_clock::now() + limit) {
      channel_.called_.store(true, std::memory_order_relaxed);
      channel_.filers_.call_started();
      (*connection_->stub.*method)(&call_.context, request, &queue_)->Finish(&reply_, &status_, this);
    }

    // `late_interrupt` ends the wait too, but is looked at only every kInterruptDelay.
    Result<Reply> answer(const std::stop_token& late_interrupt = {}) {
      const telemetry::Waiting waiting(channel_.env_.stats, telemetry::Wait::kFiler);
      void* tag = nullptr;
      bool ok = false;
      const auto ends_by = [&](std::chrono::system_clock::time_point then) {
        return queue_.AsyncNext(&tag, &ok, then) != grpc::CompletionQueue::TIMEOUT;
      };
      bool ended = !late_interrupt.stop_possible() && ends_by(deadline_);
      for (auto now = std::chrono::system_clock::now(); !ended && now < deadline_;) {
        now = std::min(deadline_, now + kInterruptDelay);
        ended = ends_by(now);
        if (late_interrupt.stop_requested()) break;
      }
      if (!ended) {
        call_.context.TryCancel();
        queue_.Next(&tag, &ok);
        if (status_.error_code() == grpc::CANCELLED) status_ = {grpc::DEADLINE_EXCEEDED, "Deadline Exceeded"};
      }
      channel_.filers_.call_ended(!went_unanswered(status_));
      if (!status_.ok()) return to_error(*connection_, status_);
      return std::move(reply_);
    }

    // Whether it ended on our side only, while the filer may be holding it.
    bool left_with_filer() const {
      return status_.error_code() == grpc::CANCELLED && connection_->abandoned.stop_requested();
    }
    const FilerAddress& filer() const { return connection_->address; }

   private:
    FilerChannel& channel_;
    const Connection connection_;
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
  auto with_retries(Attempt attempt) {
    return retry_unavailable(env_.clock, retry_time_, attempt);
  }

  template <typename Request, typename Reply>
  Result<Reply> ask(Method<Request, Reply> method, const Request& request) {
    return with_retries([&] { return once(method, request, timeout()); });
  }

  // Cancelling a change would leave it half made, so it ignores interrupts and is given longer.
  template <typename Request, typename Reply>
  Result<Reply> change(Method<Request, Reply> method, const Request& request) {
    const InterruptScope shield({});
    return once(method, request, 2 * timeout());
  }

  // For a call that is better not cancelled, though that does no lasting harm.
  template <typename Request, typename Reply>
  Result<Reply> once_with_late_interrupt(Method<Request, Reply> method, const Request& request) {
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): the shield replaces what the reference refers to
    const std::stop_token interrupt = current_interrupt();
    const InterruptScope shield({});
    Result<Reply> reply = Started<Reply>(*this, method, request, timeout()).answer(interrupt);
    if (!reply && interrupt.stop_requested()) return interrupted_error();
    return reply;
  }

  // A change that makes the name `path`, or takes it away.
  template <typename Request, typename Reply>
  Result<Reply> change_name(const FilerPath& path, FilerSet::NameChange how, Method<Request, Reply> method,
                            const Request& request, Duration min_limit = {}) {
    SW_TRY(filers_.check_fence(path, how));
    const InterruptScope shield({});
    Started<Reply> call(*this, method, request, std::max(min_limit, 2 * timeout()));
    Result<Reply> reply = call.answer();
    if (call.left_with_filer()) filers_.fence(path, how, call.filer());
    return reply;
  }

  // Waits for the one operation that is pending on a long-lived stream's queue, and says whether it succeeded.
  // `waiting` is called a few times a second.
  //
  // gRPC lets one waiting thread read the sockets for all. If that were this one, every other call's answer would take
  // a second wake-up, so while there are other calls it only looks in now and then.
  template <typename Waiting>
  bool await_aside(grpc::CompletionQueue& queue, Waiting waiting) {
    using namespace std::chrono_literals;
    for (bool busy = true;;) {
      void* tag = nullptr;
      bool ok = false;
      const auto deadline = busy ? std::chrono::system_clock::time_point() : std::chrono::system_clock::now() + 250ms;
      if (queue.AsyncNext(&tag, &ok, deadline) != grpc::CompletionQueue::TIMEOUT) return ok;
      waiting();
      busy = called_.exchange(false, std::memory_order_relaxed);
      if (busy) std::this_thread::sleep_for(10ms);
    }
  }

  static bool went_unanswered(const grpc::Status& status) {
    const grpc::StatusCode code = status.error_code();
    return code == grpc::UNAVAILABLE || code == grpc::DEADLINE_EXCEEDED || code == grpc::CANCELLED;
  }

  static Error to_error(const FilerConnection& connection, const grpc::Status& status) {
    if (current_interrupt().stop_requested()) return interrupted_error();
    Error error = from_text(connection, status.error_message());
    if (went_unanswered(status)) error.code = Errc::kUnavailable;
    if (status.error_code() == grpc::DEADLINE_EXCEEDED) error.cause = Cause::kDeadlineExceeded;
    if (status.error_code() == grpc::UNIMPLEMENTED) error.code = Errc::kUnsupported;
    if (status.error_code() == grpc::FAILED_PRECONDITION) error.code = Errc::kConflict;
    return error;
  }

  Error from_text(std::string_view text) const { return from_text(*filers_.current(), text); }

 private:
  // Most failures have no code of their own. Only the ends of the text count: a path in between could say anything.
  static Error from_text(const FilerConnection& connection, std::string_view text) {
    static constexpr std::array<std::pair<std::string_view, Errc>, 5> kEndings = {{
        {"no entry is found in filer store", Errc::kNotFound},
        {"existing entry is a directory", Errc::kIsDirectory},
        {"existing entry is a file", Errc::kNotDirectory},
        {"entry name too long", Errc::kNameTooLong},
        {"read only", Errc::kReadOnly},
    }};
    const auto* known =
        std::ranges::find_if(kEndings, [&](const auto& ending) { return text.ends_with(ending.first); });
    Errc code = known == kEndings.end() ? Errc::kIo : known->second;
    // Newer filers go on to name the rule's path.
    if (text.starts_with("read only: ") || text.starts_with("assign volume: read only: ")) code = Errc::kReadOnly;
    return fail(code, "filer {}: {}", connection.address.grpc, text.substr(0, text.find('\n')));
  }

  FilerSet& filers_;
  const Duration retry_time_;
  Env& env_;
  std::atomic<bool> called_ = false;
};

}  // namespace sw
