#include "exporter/signing_check.h"

#include <array>

#include "common/base/log.h"
#include "common/base/parse.h"
#include "common/net/tcp_stream.h"

namespace sw::exporter {
namespace {

using namespace std::chrono_literals;

constexpr Duration kHttpTimeout = 1s;
constexpr Duration kTrustedFor = 1s;
constexpr std::size_t kMaxAnswerLength = 4 * kKiB;

// A volume server looks at the token first, and then finds that this is no file id.
Result<std::string> answer_to_unsigned_read(const HostPort& address, const Security& security) {
  SW_ASSIGN(TcpStream stream, TcpStream::connect(address, kHttpTimeout, security.https.get()));
  SW_TRY(stream.send(std::array{as_bytes(std::string_view("HEAD /x,x HTTP/1.0\r\n\r\n"))}, kHttpTimeout));
  std::string answer(kMaxAnswerLength, '\0');
  std::size_t length = 0;
  for (std::size_t count = 1; count > 0 && length < answer.size() && answer.find("\r\n\r\n") == std::string::npos;
       length += count) {
    SW_ASSIGN(count, stream.receive(std::as_writable_bytes(std::span(answer).subspan(length)), kHttpTimeout));
  }
  answer.resize(length);
  return answer;
}

}  // namespace

Status SigningCheck::check() {
  const Instant now = system_clock().now();
  if (now < open_until_.load() || keyring_.current()->read_key) return {};
  SW_TRY(ask());
  open_until_ = now + kTrustedFor;
  warned_ = false;
  return {};
}

Status SigningCheck::ask() {
  const auto answer = answer_to_unsigned_read(address_, *keyring_.current());
  if (!answer) {
    return fail(answer.error().code,
                "cannot ask the volume server at {} whether it signs reads ({}); check --port and --security", address_,
                answer.error().message);
  }
  const bool signs = answer->starts_with("HTTP/1.0 401 ") || answer->starts_with("HTTP/1.1 401 ");
  // The Rust volume server writes the names of headers in lower case.
  if (!signs && lowercase(*answer).find("\r\nserver: seaweedfs") != std::string::npos) return {};
  const Error failure =
      fail(Errc::kUnavailable, "the volume server at {} {}; give the exporter its security.toml with --security",
           address_, signs ? "signs reads" : "may sign reads, and does not answer in plain HTTP");
  if (!warned_.exchange(true)) log::warning("granting nothing: {}", failure.message);
  return failure;
}

}  // namespace sw::exporter
