// What a locked-down cluster asks of us.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/read_mostly.h"
#include "common/security/security_file.h"
#include "common/security/tls_context.h"
#include "common/security/token.h"

namespace sw {

struct Security {
  // Whose certificate is presented in gRPC: [grpc.client], or [grpc.volume].
  enum class Role { kClient, kVolumeServer };

  // Reads and checks every file that the settings name.
  static Result<Security> from(const SecurityFile& file, Role role);

  // `choice` is as for SecurityFile::find.
  static Result<Security> load(std::string_view choice, Role role);

  // Whether a gRPC client whose certificate has this common name may call.
  bool admits(std::string_view common_name) const;

  // Such as "signed reads and HTTPS, from /etc/seaweedfs/security.toml". Empty if nothing is on.
  std::string summary() const;

  std::string source;
  std::optional<SigningKey> read_key;
  std::optional<SigningKey> filer_read_key;   // for the filer's chunk proxy
  std::optional<SigningKey> filer_write_key;  // likewise
  std::optional<Certificates> grpc;           // for the calls that we make
  std::optional<Certificates> grpc_server;    // for those that we answer; set whenever `grpc` is
  std::vector<std::string> allowed_names;
  std::string allowed_suffix;
  std::shared_ptr<SSL_CTX> https;        // null for plain HTTP
  bool encrypts_volume_traffic = false;  // by that, or by the volume servers' own section
};

// One cluster's current Security, which a reload replaces. Until the first adoption, nothing is on. Safe from any
// thread.
class Keyring {
 public:
  virtual ~Keyring() = default;

  // Connections that exist stay as they are, so a later set can't turn gRPC's TLS or HTTPS on or off, and is refused.
  virtual Status adopt(Security security);

  std::shared_ptr<const Security> current() const { return security_->get(); }

  // Empty if reads are not signed.
  std::string read_token(FileId id) const;

 protected:
  // For what gRPC's threads may still call once the keyring has gone.
  std::shared_ptr<const ReadMostly<Security>> shared() const { return security_; }

 private:
  const std::shared_ptr<ReadMostly<Security>> security_ = std::make_shared<ReadMostly<Security>>();
  Mutex mutex_;
  bool adopted_ SW_GUARDED_BY(mutex_) = false;
};

}  // namespace sw
