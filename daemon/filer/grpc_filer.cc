#include <grpc/support/log.h>
#include <grpcpp/create_channel.h>

#include <algorithm>

#include "common/base/interrupt.h"
#include "common/base/log.h"
#include "common/base/retry.h"
#include "daemon/filer/entry_codec.h"
#include "daemon/filer/filer.h"
#include "proto/filer.grpc.pb.h"

namespace sw {
namespace {

using namespace std::chrono_literals;
using Stub = filer_pb::SeaweedFiler::Stub;

constexpr Duration kFirstContactTimeout = 3s;
constexpr Duration kRemoteFetchTimeout = 1h;
constexpr std::uint32_t kPageEntries = 1024;
constexpr std::size_t kPageBytes = 4 * kMiB;
constexpr int kLargestMessage = 256 * kMiB;

// One call's deadline, and its cancellation when the calling thread is interrupted.
class Call {
 public:
  explicit Call(Duration timeout) : on_interrupt_(current_interrupt(), Cancel{&context}) {
    context.set_deadline(std::chrono::system_clock::now() + timeout);
  }

  grpc::ClientContext context;

 private:
  struct Cancel {
    grpc::ClientContext* target;
    void operator()() const { target->TryCancel(); }
  };
  std::stop_callback<Cancel> on_interrupt_;
};

std::shared_ptr<grpc::Channel> open_channel(const HostPort& address) {
  ::gpr_set_log_function([](gpr_log_func_args* line) { log::trace("grpc: {}", line->message); });
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kLargestMessage);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000);
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  return grpc::CreateCustomChannel("dns:///" + address.str(), grpc::InsecureChannelCredentials(), arguments);
}

class GrpcFiler final : public Filer {
 public:
  GrpcFiler(HostPort address, Duration retry_time, const Clock& clock)
      : address_(std::move(address)),
        retry_time_(retry_time),
        timeout_(std::clamp<Duration>(retry_time, 5s, 30s)),
        clock_(clock),
        stub_(filer_pb::SeaweedFiler::NewStub(open_channel(address_))) {}

  Status read_settings() {
    SW_ASSIGN(const auto reply,
              once(&Stub::GetFilerConfiguration, filer_pb::GetFilerConfigurationRequest(), kFirstContactTimeout));
    settings_.version = reply.version();
    for (const std::string_view master : reply.masters()) {
      const auto http = HostPort::parse(master.substr(0, master.find('.', master.rfind(':'))));
      if (http) settings_.masters.push_back(*http);
    }
    return {};
  }

  const FilerSettings& settings() const override { return settings_; }

  Result<Entry> lookup(const FilerPath& path) override {
    SW_ASSIGN(const auto reply,
              patiently(&Stub::LookupDirectoryEntry, naming<filer_pb::LookupDirectoryEntryRequest>(path), timeout_));
    return entry_of(reply);
  }

  Result<DirectoryPage> list(const FilerPath& directory, std::string_view after) override {
    filer_pb::ListEntriesRequest request;
    request.set_directory(directory.str());
    request.set_startfromfilename(std::string(after));
    request.set_limit(kPageEntries);
    return retry_unavailable(clock_, retry_time_, [&] { return list_once(request); });
  }

  Result<Entry> fetch_remote(const FilerPath& path) override {
    SW_ASSIGN(const auto reply,
              patiently(&Stub::CacheRemoteObjectToLocalCluster,
                        naming<filer_pb::CacheRemoteObjectToLocalClusterRequest>(path), kRemoteFetchTimeout));
    return entry_of(reply);
  }

  Result<std::vector<VolumeLocation>> locate(VolumeId volume) override {
    filer_pb::LookupVolumeRequest request;
    request.add_volume_ids(std::to_string(raw(volume)));
    const auto reply = once(&Stub::LookupVolume, request, timeout_);
    if (reply.failed_with(Errc::kInterrupted)) return reply.error();
    if (!reply) return Error{Errc::kUnavailable, reply.error().message};

    std::vector<VolumeLocation> found;
    for (const auto& [id, holders] : reply->locations_map()) {
      for (const filer_pb::Location& holder : holders.locations()) {
        if (auto address = HostPort::parse(holder.url())) found.push_back({*std::move(address)});
      }
    }
    if (found.empty()) return fail(Errc::kUnavailable, "no server holds volume {}", raw(volume));
    return found;
  }

  Result<Capacity> capacity() override {
    SW_ASSIGN(const auto reply, patiently(&Stub::Statistics, filer_pb::StatisticsRequest(), timeout_));
    return Capacity{reply.total_size(), reply.used_size(), reply.file_count()};
  }

 private:
  template <typename Request, typename Reply>
  using Method = grpc::Status (Stub::*)(grpc::ClientContext*, const Request&, Reply*);

  template <typename Request>
  static Request naming(const FilerPath& path) {
    Request request;
    request.set_directory(path.parent().str());
    request.set_name(std::string(path.name()));
    return request;
  }

  template <typename Reply>
  static Result<Entry> entry_of(const Reply& reply) {
    if (!reply.has_entry()) return fail(Errc::kIo, "the filer answered without an entry");
    return decode_entry(reply.entry());
  }

  template <typename Request, typename Reply>
  Result<Reply> once(Method<Request, Reply> method, const Request& request, Duration timeout) {
    Call call(timeout);
    Reply reply;
    const grpc::Status status = (stub_.get()->*method)(&call.context, request, &reply);
    if (!status.ok()) return to_error(status);
    return reply;
  }

  template <typename Request, typename Reply>
  Result<Reply> patiently(Method<Request, Reply> method, const Request& request, Duration timeout) {
    return retry_unavailable(clock_, retry_time_, [&] { return once(method, request, timeout); });
  }

  Result<DirectoryPage> list_once(const filer_pb::ListEntriesRequest& request) {
    Call call(timeout_);
    const auto stream = stub_->ListEntries(&call.context, request);
    DirectoryPage page;
    filer_pb::ListEntriesResponse reply;
    std::size_t bytes = 0;
    while (bytes < kPageBytes && stream->Read(&reply)) {
      if (!reply.has_entry()) continue;
      bytes += reply.ByteSizeLong();
      page.entries.push_back(decode_entry(reply.entry()));
    }
    const bool cut_short = bytes >= kPageBytes;
    if (cut_short) call.context.TryCancel();
    if (const grpc::Status status = stream->Finish(); !status.ok() && !cut_short) return to_error(status);
    page.more = cut_short || page.entries.size() >= kPageEntries;
    return page;
  }

  Error to_error(const grpc::Status& status) const {
    if (current_interrupt().stop_requested()) return interrupted_error();
    Errc code = Errc::kIo;
    switch (status.error_code()) {
      case grpc::UNAVAILABLE:
      case grpc::DEADLINE_EXCEEDED:
      case grpc::CANCELLED:
        code = Errc::kUnavailable;
        break;
      case grpc::UNIMPLEMENTED:
        code = Errc::kUnsupported;
        break;
      default:
        // The text before it may hold a path, which could say anything.
        if (status.error_message().ends_with("no entry is found in filer store")) code = Errc::kNotFound;
    }
    const std::string& text = status.error_message();
    return fail(code, "filer {}: {}", address_, text.substr(0, text.find('\n')));
  }

  const HostPort address_;
  const Duration retry_time_;
  const Duration timeout_;
  const Clock& clock_;
  const std::unique_ptr<Stub> stub_;
  FilerSettings settings_;
};

}  // namespace

Result<std::unique_ptr<Filer>> connect_filer(const HostPort& grpc_address, Duration retry_time, const Clock& clock) {
  auto filer = std::make_unique<GrpcFiler>(grpc_address, retry_time, clock);
  SW_TRY(filer->read_settings());
  return filer;
}

}  // namespace sw
