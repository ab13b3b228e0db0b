// Private to this directory.
#pragma once

#include <optional>
#include <stop_token>

#include "client/meta/filer_set.h"
#include "common/base/interrupt.h"

namespace sw {

// One call's deadline, and its cancellation when the calling thread is interrupted or the connection is abandoned.
class Call {
 public:
  Call(const FilerConnection& connection, std::optional<Duration> timeout)
      : on_interrupt_(current_interrupt(), Cancel{&context}),
        on_abandon_(connection.abandoned.get_token(), Cancel{&context}) {
    if (timeout) context.set_deadline(std::chrono::system_clock::now() + *timeout);
  }

  grpc::ClientContext context;

 private:
  struct Cancel {
    grpc::ClientContext* target;
    void operator()() const { target->TryCancel(); }
  };
  std::stop_callback<Cancel> on_interrupt_;
  std::stop_callback<Cancel> on_abandon_;
};

}  // namespace sw
