#include "common/net/web_server.h"

#include <array>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/parser.hpp>

namespace sw {
namespace {

namespace http = boost::beast::http;
using Parser = http::request_parser<http::empty_body>;

constexpr std::size_t kMaxRequestHeaderLength = 8 * kKiB;
constexpr Duration kTimeout = std::chrono::seconds(5);

Status receive_header(TcpStream& stream, Parser& parser) {
  const Instant give_up = system_clock().now() + kTimeout;
  std::array<std::byte, kMaxRequestHeaderLength> inbox{};
  std::size_t used = 0;
  for (std::size_t filled = 0; !parser.is_header_done();) {
    if (filled == inbox.size()) return Error{Errc::kInvalid, "the header is too long"};
    SW_ASSIGN(const std::size_t count,
              stream.receive(std::span(inbox).subspan(filled), give_up - system_clock().now()));
    if (count == 0) return Error{Errc::kUnavailable, "closed"};
    filled += count;
    boost::beast::error_code problem;
    used += parser.put(boost::asio::const_buffer(inbox.data() + used, filled - used), problem);
    if (problem && problem != http::error::need_more) return Error{Errc::kInvalid, problem.message()};
  }
  return {};
}

WebReply answer(const http::request<http::empty_body>& request, const WebHandler& handler) {
  if (request.method() != http::verb::get && request.method() != http::verb::head) return {405, "only GET and HEAD\n"};
  const std::string target(request.target());
  return handler({target.substr(0, target.find('?')), std::string(request[http::field::authorization])});
}

}  // namespace

void serve_web_request(TcpStream& stream, const WebHandler& handler) {
  Parser parser;
  const Status received = receive_header(stream, parser);
  if (!received && !received.failed_with(Errc::kInvalid)) return;
  const WebReply reply = received ? answer(parser.get(), handler) : WebReply{400, received.error().message + "\n"};
  const std::string head = fmt::format(
      "HTTP/1.1 {} {}\r\nContent-Type: {}\r\nContent-Length: {}\r\n{}{}Connection: close\r\n\r\n", reply.status,
      std::string(http::obsolete_reason(http::int_to_status(reply.status))), reply.type, reply.body.size(),
      reply.status == 401 ? "WWW-Authenticate: Bearer\r\n" : "", reply.status == 405 ? "Allow: GET, HEAD\r\n" : "");
  const bool head_only = received && parser.get().method() == http::verb::head;
  // A client that has gone needs no answer.
  static_cast<void>(stream.send(std::array{as_bytes(head), head_only ? Bytes() : as_bytes(reply.body)}, kTimeout));
}

}  // namespace sw
