#include "client/chunks/rdma/link.h"

#include <utility>

namespace sw {

FallbackReason FallbackReason::of_read(Errc code, std::string reason, Cause cause) {
  return {Scope::kRead, {code, std::move(reason), cause}};
}

FallbackReason FallbackReason::of_control(const Error& failure) {
  const char* reason = "exporter error";
  if (failure.code == Errc::kUnavailable) reason = "no exporter";
  if (failure.code == Errc::kTimedOut) reason = "exporter timed out";
  if (failure.code == Errc::kUnsupported) reason = "RDMA disabled";
  return {Scope::kControl, {failure.code, reason}, failure.message};
}

FallbackReason FallbackReason::of_connecting(const HostPort& endpoint, const Error& failure) {
  return {Scope::kControl, {failure.code, "can't connect"}, fmt::format("{}: {}", endpoint, failure.message)};
}

FallbackReason FallbackReason::of_connection(Scope scope, const Error& fault) {
  switch (fault.code) {
    case Errc::kDenied:
      return {scope, fault, "a key was revoked, as by a vacuum; reconnecting"};
    case Errc::kUnavailable:
      return {scope, fault, "the other end stopped or the link failed; reconnecting"};
    default:
      return {scope, fault, "reconnecting; if it happens again, check the fabric's MTU and --rdma.tos"};
  }
}

std::optional<FallbackReason> FallbackReason::of_transfer(rdma::Connection& connection, const Status& outcome) {
  if (outcome) return std::nullopt;
  if (outcome.failed_with(Errc::kBusy)) return FallbackReason{Scope::kRead, outcome.error()};
  if (outcome.failed_with(Errc::kInterrupted)) return of_connection(Scope::kBystander, connection.fault().value());
  return of_connection(Scope::kConnection, outcome.error());
}

}  // namespace sw
