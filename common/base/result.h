// The one way in which failures travel. A frontend turns the code into an errno; the message is for people.
#pragma once

#include <fmt/core.h>

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

namespace sw {

enum class Errc {
  kIo,           // anything without a better code
  kUnavailable,  // a peer did not answer, or is not ready: trying again may help
  kTimedOut,
  kInterrupted,
  kCorrupt,     // data failed a check
  kNoChecksum,  // data can't be checked until more of it has been read
  kInvalid,
  kUnsupported,
  kDenied,
  kNotPermitted,
  kBusy,
  kNotFound,
  kExists,
  kNotEmpty,
  kNotDirectory,
  kIsDirectory,
  kNameTooLong,
  kBadEncoding,
  kCrossDevice,
  kTooManyLinks,
  kStale,     // the object behind a handle is gone or was replaced
  kConflict,  // somebody else changed it first
  kNoAttribute,
  kNoSuchOffset,
  kOutOfRange,
  kTooLarge,
  kFileTooLarge,
  kNoSpace,
  kQuota,
  kReadOnly,
  kWouldBlock,
  kNoLocks,
  kBadHandle,
};

// What some caller needs to know beyond the code. Messages are only for people.
enum class Cause {
  kOther,
  kConnectionRefused,
  kDeadlineExceeded,     // a gRPC call's
  kOnlyWholeNeedles,     // the server would serve the needle by RDMA, but not a part of it
  kNeedleNotEligible,    // for RDMA, by the way it is stored
  kVolumeNotRegistered,  // with the exporter
};

struct Error {
  Errc code = Errc::kIo;
  std::string message;
  Cause cause = Cause::kOther;
};

template <typename... Args>
Error fail(Errc code, fmt::format_string<Args...> format, Args&&... args) {
  return {code, fmt::vformat(format, fmt::make_format_args(args...))};
}

// "<what>: <the text for error_number>", for a failed system call.
Error system_error(std::string_view what, int error_number, Errc code = Errc::kIo);

// A value or an Error. Reading the side that is absent throws, which ends the program.
template <typename T>
class [[nodiscard]] Result {
 public:
  template <typename U = T>
    requires(std::is_convertible_v<U, T> && !std::is_same_v<std::remove_cvref_t<U>, Error> &&
             !std::is_same_v<std::remove_cvref_t<U>, Result>)
  Result(U&& value) : state_(std::in_place_index<0>, std::forward<U>(value)) {}
  Result(Error error) : state_(std::in_place_index<1>, std::move(error)) {}

  bool ok() const { return state_.index() == 0; }
  explicit operator bool() const { return ok(); }
  bool failed_with(Errc code) const { return !ok() && error().code == code; }
  const Error& error() const { return std::get<1>(state_); }

  T& operator*() & { return std::get<0>(state_); }
  const T& operator*() const& { return std::get<0>(state_); }
  T&& operator*() && { return std::get<0>(std::move(state_)); }
  T* operator->() { return &**this; }
  const T* operator->() const { return &**this; }

 private:
  std::variant<T, Error> state_;
};

template <>
class [[nodiscard]] Result<void> {
 public:
  Result() = default;
  Result(Error error) : error_(std::move(error)) {}

  bool ok() const { return !error_.has_value(); }
  explicit operator bool() const { return ok(); }
  bool failed_with(Errc code) const { return !ok() && error().code == code; }
  const Error& error() const { return error_.value(); }

 private:
  std::optional<Error> error_;
};

using Status = Result<void>;

}  // namespace sw

// Returns the error of a failed Result from the enclosing function.
#define SW_TRY(expression)                                     \
  do {                                                         \
    if (const auto& sw_tried = (expression); !sw_tried.ok()) { \
      return sw_tried.error();                                 \
    }                                                          \
  } while (false)

// SW_ASSIGN(auto size, parse_size(text)); takes the value, or returns the error from the enclosing function.
#define SW_ASSIGN(target, expression) SW_ASSIGN_VIA(SW_JOIN(sw_result_, __COUNTER__), target, expression)
#define SW_ASSIGN_VIA(result, target, expression) \
  auto result = (expression);                     \
  if (!result.ok()) return result.error();        \
  target = *std::move(result)
#define SW_JOIN(a, b) SW_JOIN_EXPANDED(a, b)
#define SW_JOIN_EXPANDED(a, b) a##b
