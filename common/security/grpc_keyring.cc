#include "common/security/grpc_keyring.h"

#include <fcntl.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/security/server_credentials.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>

#include "common/base/log.h"
#include "common/base/mutex.h"
#include "common/base/unique_fd.h"

namespace sw {
namespace {

namespace tls = grpc::experimental;

constexpr unsigned kRereadSeconds = 1;

// A path that leads to text in memory, which can be replaced in one step.
class MemoryFile {
 public:
  // gRPC may reread the path for as long as a connection lingers, so the number must never lead to another file.
  ~MemoryFile() {
    if (file_) std::ignore = ::ftruncate(file_.release(), 0);
  }

  Status hold(std::string_view text) {
    UniqueFd next(::memfd_create("certificates", MFD_CLOEXEC));
    if (!next || ::write(next.get(), text.data(), text.size()) != std::ssize(text) ||
        (file_ && ::dup3(next.get(), file_.get(), O_CLOEXEC) < 0)) {
      return system_error("cannot hold the certificates in memory", errno);
    }
    if (!file_) file_ = std::move(next);
    return {};
  }

  std::string path() const { return path_through(file_.get()); }

 private:
  UniqueFd file_;
};

// Runs once the chain has been verified.
class CommonNameCheck final : public tls::ExternalCertificateVerifier {
 public:
  explicit CommonNameCheck(std::shared_ptr<const ReadMostly<Security>> security) : security_(std::move(security)) {}

  bool Verify(tls::TlsCustomVerificationCheckRequest* request, std::function<void(grpc::Status)> /*later*/,
              grpc::Status* now) override {
    const std::string_view name(request->common_name().data(), request->common_name().size());
    if (!security_->get()->admits(name)) {
      log::debug("refused the certificate of '{}', which is not in allowed_commonNames", name);
      *now = {grpc::UNAUTHENTICATED, "the common name is not allowed"};
    }
    return true;
  }

  void Cancel(tls::TlsCustomVerificationCheckRequest* /*request*/) override {}

 private:
  const std::shared_ptr<const ReadMostly<Security>> security_;
};

}  // namespace

// gRPC can renew a live channel's certificates only by watching files. It is given copies, so that it sees no
// half-made renewal, and none before it has been checked.
class GrpcKeyring::Provider {
 public:
  Status hold(const Certificates& certificates) {
    const MutexLock lock(mutex_);
    SW_TRY(authorities_.hold(certificates.authorities));
    SW_TRY(key_.hold(certificates.key));
    return chain_.hold(certificates.chain);
  }

  void supply(tls::TlsCredentialsOptions& options) {
    const MutexLock lock(mutex_);
    if (!watcher_) {
      watcher_ = std::make_shared<tls::FileWatcherCertificateProvider>(key_.path(), chain_.path(), authorities_.path(),
                                                                       kRereadSeconds);
    }
    options.set_certificate_provider(watcher_);
    options.watch_root_certs();
    options.watch_identity_key_cert_pairs();
  }

 private:
  Mutex mutex_;
  MemoryFile authorities_ SW_GUARDED_BY(mutex_);
  MemoryFile key_ SW_GUARDED_BY(mutex_);
  MemoryFile chain_ SW_GUARDED_BY(mutex_);
  std::shared_ptr<tls::FileWatcherCertificateProvider> watcher_ SW_GUARDED_BY(mutex_);
};

GrpcKeyring::GrpcKeyring() : for_channels_(std::make_unique<Provider>()), for_servers_(std::make_unique<Provider>()) {}

GrpcKeyring::~GrpcKeyring() = default;

Status GrpcKeyring::adopt(Security security) {
  SW_TRY(Keyring::adopt(std::move(security)));
  const auto adopted = current();
  if (!adopted->grpc) return {};
  SW_TRY(for_channels_->hold(*adopted->grpc));
  return for_servers_->hold(*adopted->grpc_server);
}

std::shared_ptr<grpc::ChannelCredentials> GrpcKeyring::channel_credentials() const {
  if (!current()->grpc) return grpc::InsecureChannelCredentials();
  tls::TlsChannelCredentialsOptions options;
  for_channels_->supply(options);
  options.set_certificate_verifier(std::make_shared<tls::NoOpCertificateVerifier>());
  options.set_check_call_host(false);
  return tls::TlsCredentials(options);
}

std::shared_ptr<grpc::ServerCredentials> GrpcKeyring::server_credentials() const {
  if (!current()->grpc) return grpc::InsecureServerCredentials();
  tls::TlsServerCredentialsOptions options(nullptr);
  for_servers_->supply(options);
  options.set_cert_request_type(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  options.set_certificate_verifier(tls::ExternalCertificateVerifier::Create<CommonNameCheck>(shared()));
  return tls::TlsServerCredentials(options);
}

}  // namespace sw
