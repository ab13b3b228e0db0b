#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/server_interceptor.h>

#include <atomic>

namespace sw::exporter {

// Cancels each gRPC call that arrives while too many are being served, and so bounds the server's threads. gRPC's own
// quota would not do: a thread that the system refuses stays charged to it, until no call is ever served again.
class CallLimit final : public grpc::experimental::ServerInterceptorFactoryInterface {
 public:
  explicit CallLimit(int max_calls) : max_calls_(max_calls) {}

  grpc::experimental::Interceptor* CreateServerInterceptor(grpc::experimental::ServerRpcInfo* call) override {
    return new Counted(*this, *call->server_context());
  }

 private:
  // Lives as long as its call.
  class Counted final : public grpc::experimental::Interceptor {
   public:
    Counted(CallLimit& limit, grpc::ServerContextBase& context)
        : limit_(limit), context_(context), is_excess_(++limit.calls_ > limit.max_calls_) {}
    Counted(const Counted&) = delete;
    Counted& operator=(const Counted&) = delete;
    ~Counted() override { --limit_.calls_; }

    void Intercept(grpc::experimental::InterceptorBatchMethods* batch) override {
      using enum grpc::experimental::InterceptionHookPoints;
      if (is_excess_ && batch->QueryInterceptionHookPoint(POST_RECV_INITIAL_METADATA)) context_.TryCancel();
      batch->Proceed();
    }

   private:
    CallLimit& limit_;
    grpc::ServerContextBase& context_;
    const bool is_excess_;
  };

  const int max_calls_;
  std::atomic<int> calls_ = 0;
};

}  // namespace sw::exporter
