// Just enough HTTP for metrics and probes: one GET or HEAD a connection, within 8 KiB and five seconds.
#pragma once

#include <functional>
#include <string>

#include "common/net/tcp_stream.h"

namespace sw {

struct WebRequest {
  std::string path;  // without the query
  std::string authorization;
};

struct WebReply {
  unsigned status = 200;
  std::string body;
  std::string_view type = "text/plain; charset=utf-8";
};

using WebHandler = std::function<WebReply(const WebRequest&)>;

void serve_web_request(TcpStream& stream, const WebHandler& handler);

}  // namespace sw
