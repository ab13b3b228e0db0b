#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>

#include "common/rdma/connection.h"
#include "daemon/transport/direct_reader.h"

namespace sw {

// Why a read did not go by RDMA.
struct Setback {
  enum class Scope {
    kRead,        // this read alone
    kControl,     // the control plane; the connection is unharmed
    kConnection,  // this read found the connection unfit
    kBystander,   // the connection broke under this read, which deserves another try
  };

  Scope scope = Scope::kRead;
  Error reason;        // a few fixed words
  std::string detail;  // the cause and the cure, if the scope is wider than the read

  static Setback of_read(Errc code, std::string reason);

  // For a failed call to an exporter.
  static Setback of_control(const Error& failure);

  static Setback of_connecting(const HostPort& endpoint, const Error& failure);
  static Setback of_connection(Scope scope, const Error& fault);
};

// One connection to a volume server's memory, and the way to get keys for it. Safe from any thread.
class Link {
 public:
  virtual ~Link() = default;

  // As DirectReader::read. Nothing on success.
  virtual std::optional<Setback> read(const DirectRead& request, Buffer& destination) = 0;

  // For when reads have stopped: hands back the leases that no next prepare will. May make a control call.
  virtual void release_idle_leases() = 0;

  // Whether RDMA counts as in use only once a read has succeeded.
  virtual bool starts_on_trial() const = 0;

  // Why the connection is unfit, if it is. Does not wait.
  std::optional<Setback> fault();

  const HostPort& endpoint() const { return endpoint_; }
  virtual std::string description() const { return connection_->description(); }

 protected:
  // `endpoint` is the RDMA address at the other end.
  Link(HostPort endpoint, std::shared_ptr<rdma::Connection> connection)
      : endpoint_(std::move(endpoint)), connection_(std::move(connection)) {}

  // One READ. Nothing on success.
  std::optional<Setback> fetch(const rdma::RemoteRange& source, Buffer& destination, Duration timeout);

 private:
  const HostPort endpoint_;
  const std::shared_ptr<rdma::Connection> connection_;
};

using LinkOrSetback = std::variant<std::shared_ptr<Link>, Setback>;

}  // namespace sw
