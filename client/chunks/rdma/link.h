#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>

#include "client/chunks/direct_reader.h"
#include "common/rdma/connection.h"

namespace sw {

// Why a read did not go by RDMA.
struct FallbackReason {
  enum class Scope {
    kRead,        // this read alone
    kRoute,       // one of several routes failed, and the read deserves a try on another
    kControl,     // the control plane; the connection is unharmed
    kConnection,  // this read found the connection unfit
    kBystander,   // the connection broke under this read, which deserves another try
  };

  Scope scope = Scope::kRead;
  Error reason;        // a few fixed words
  std::string detail;  // the cause and the cure, if the scope is wider than the read

  static FallbackReason of_read(Errc code, std::string reason, Cause cause = Cause::kOther);

  // For a failed call to an exporter.
  static FallbackReason of_control(const Error& failure);

  static FallbackReason of_connecting(const HostPort& endpoint, const Error& failure);
  static FallbackReason of_connection(Scope scope, const Error& fault);

  // For what a READ on `connection` came to. Nothing on success.
  static std::optional<FallbackReason> of_transfer(rdma::Connection& connection, const Status& outcome);
};

// Connections to a volume server's memory, and the way to get keys for it. Safe from any thread.
class Link {
 public:
  virtual ~Link() = default;

  // As DirectReader::read. Nothing on success.
  virtual std::optional<FallbackReason> read(const DirectRead& request, Buffer& destination) = 0;

  // Why the link is unfit, if it is. Does not wait.
  virtual std::optional<FallbackReason> fault() = 0;

  // Whether RDMA counts as in use only once a read has succeeded.
  virtual bool starts_on_trial() const = 0;

  // The RDMA addresses at the other end and the settings in force, for people.
  virtual std::string description() const = 0;

  // Leases normally go back with the next prepare. A link owes some if they can't wait for that. Releasing may make a
  // control call; once reads have stopped, `idle` makes it include those that were prepared in vain.
  virtual bool holds_leases() const { return false; }
  virtual bool owes_leases() const { return false; }
  virtual void release_leases(bool /*idle*/) {}

  // Adding queue pairs makes further connections, and so waits. One thread at a time may do it.
  virtual bool can_add_queue_pairs() const { return false; }
  virtual void add_queue_pairs() {}
};

using LinkOrFallback = std::variant<std::shared_ptr<Link>, FallbackReason>;

}  // namespace sw
