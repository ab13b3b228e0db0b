#include "common/net/url.h"

#include <algorithm>

#include "common/base/parse.h"

namespace sw {

Result<Url> Url::parse(std::string_view text) {
  const auto wrong = [](std::string_view why) {
    return fail(Errc::kInvalid, "the URL {}; write it like https://HOST:PORT/PATH?token=SECRET", why);
  };
  text = trim(text);
  text = text.substr(0, text.find('#'));
  const std::size_t scheme_end = text.find("://");
  const std::string scheme = lowercase(text.substr(0, scheme_end));
  if (scheme_end == std::string_view::npos || (scheme != "http" && scheme != "https")) return wrong("is not http(s)");
  if (std::ranges::any_of(text, [](unsigned char c) { return c <= ' ' || c >= 0x7f; })) {
    return wrong("has a space or another character that needs %XX");
  }
  text.remove_prefix(scheme_end + 3);
  const std::string_view authority = text.substr(0, text.find_first_of("/?"));
  if (authority.find('@') != std::string_view::npos) return wrong("has a user name, which is not supported");

  Url url{.https = scheme == "https", .target = std::string(text.substr(authority.size()))};
  if (!url.target.starts_with('/')) url.target.insert(0, "/");
  const bool has_port = !authority.ends_with(']') && authority.find(':') != std::string_view::npos;
  const auto server = HostPort::parse(fmt::format("{}{}", authority, has_port ? "" : url.https ? ":443" : ":80"));
  if (!server) return wrong("has no valid host and port");
  url.server = *server;
  return url;
}

}  // namespace sw
