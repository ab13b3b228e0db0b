#pragma once

#include <string>
#include <string_view>

#include "client/meta/filer.h"
#include "common/net/http_client.h"
#include "common/security/security.h"

namespace sw {

// How volume servers are reached: at the address that the cluster uses, at their public one, or through the filer.
enum class VolumeAccess { kDirect, kPublicUrl, kFilerProxy };

// What differs between asking a volume server for a needle and asking the filer's proxy: the URL, the token, and what
// a refusal means. Safe from any thread.
class NeedleRoute {
 public:
  // The references must outlive it.
  NeedleRoute(VolumeAccess access, const VolumeLocator& filer, const Keyring& keyring)
      : proxied_(access == VolumeAccess::kFilerProxy), filer_(filer), keyring_(keyring) {}

  // `query` is for the volume server, such as "fsync=true", and may be empty.
  std::string target(std::string_view file_id, std::string_view query = {}) const;

  // Each is a header line, or empty.
  std::string read_authorization(FileId id) const;
  std::string write_authorization(const Assignment& assignment) const;

  // For an answer that is not the one that was wanted.
  Error read_refusal(HttpResponse& response) const;
  Error write_refusal(HttpResponse& response) const;

 private:
  bool needs_filer_token() const { return proxied_ && filer_.capabilities().proxy_takes_filer_tokens; }

  // Whether the proxy has answered by itself, rather than passed on a volume server's answer.
  bool is_from_proxy(const HttpResponse& response) const { return proxied_ && response.header("Server").empty(); }

  const bool proxied_;
  const VolumeLocator& filer_;
  const Keyring& keyring_;
};

}  // namespace sw
