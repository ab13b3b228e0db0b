#include "client/chunks/rdma/vendor_client.h"

#include <grpcpp/generic/generic_stub.h>

#include <algorithm>
#include <deque>

#include "client/chunks/rdma/control_channel.h"
#include "client/chunks/rdma/vendor_schema.h"
#include "common/base/parse.h"
#include "proto/reflection.pb.h"

namespace sw {
namespace {

namespace protobuf = google::protobuf;
namespace reflection = grpc::reflection::v1alpha;

using Deadline = std::chrono::system_clock::time_point;

constexpr std::string_view kService = "volume_server_pb.VolumeServer";
constexpr std::string_view kMethod = "PrepareRdmaRead";

// An empty FileDescriptorProto takes two bytes on the wire and hundreds in memory.
constexpr int kMaxFilesInAnswer = 64;

struct RawReply {
  grpc::Status status;
  std::string message;

  bool is(grpc::StatusCode code) const { return status.error_code() == code; }

  Error error() const {
    if (is(grpc::UNAVAILABLE)) return fail(Errc::kUnavailable, "it can't be reached");
    if (is(grpc::DEADLINE_EXCEEDED)) return fail(Errc::kTimedOut, "it did not answer in time");
    return fail(Errc::kIo, "it failed with gRPC status {}: {:.200}", static_cast<int>(status.error_code()),
                status.error_message());
  }
};

// Calls methods by name, with messages as bytes.
class RawChannel {
 public:
  RawChannel(const GrpcKeyring& keyring, const HostPort& address)
      : stub_(open_control_channel(keyring, address, limits())) {}

  RawReply call(const std::string& method, const std::string& request, Deadline deadline) {
    grpc::ClientContext context;
    context.set_deadline(deadline);
    const grpc::Slice slice(request);
    grpc::CompletionQueue queue;
    grpc::ByteBuffer reply;
    grpc::Status status;
    const auto pending = stub_.PrepareUnaryCall(&context, method, grpc::ByteBuffer(&slice, 1), &queue);
    pending->StartCall();
    pending->Finish(&reply, &status, &queue);
    void* tag = nullptr;
    bool ok = false;
    queue.Next(&tag, &ok);
    queue.Shutdown();
    grpc::Slice whole;
    if (status.ok()) status = reply.DumpToSingleSlice(&whole);
    return {status, std::string(whole.begin(), whole.end())};
  }

 private:
  static grpc::ChannelArguments limits() {
    grpc::ChannelArguments arguments;
    arguments.SetMaxReceiveMessageSize(VendorClient::kMaxAnswerSize);
    // gRPC would inflate an answer before it looked at the size.
    arguments.SetInt(GRPC_COMPRESSION_CHANNEL_ENABLED_ALGORITHMS_BITSET, 1 << GRPC_COMPRESS_NONE);
    arguments.SetInt(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);
    return arguments;
  }

  grpc::GenericStub stub_;
};

// Finds services and top-level messages by their full names, asking the server only for files that it has not sent.
class Reflector {
 public:
  Reflector(RawChannel& channel, Deadline deadline) : channel_(channel), deadline_(deadline) {}

  Result<const protobuf::ServiceDescriptorProto*> service(std::string_view name) {
    return find(name, [](const File& file) -> const auto& { return file.service(); });
  }

  Result<const protobuf::DescriptorProto*> message(std::string_view name) {
    if (name.starts_with('.')) name.remove_prefix(1);
    return find(name, [](const File& file) -> const auto& { return file.message_type(); });
  }

 private:
  using File = protobuf::FileDescriptorProto;

  template <typename List>
  auto find(std::string_view name, List list) -> Result<decltype(&list(File()).Get(0))> {
    for (const bool may_ask : {true, false}) {
      for (const File& file : files_) {
        const std::string scope = file.package().empty() ? "" : file.package() + ".";
        if (!name.starts_with(scope)) continue;
        for (const auto& declared : list(file)) {
          if (declared.name() == name.substr(scope.size())) return &declared;
        }
      }
      if (may_ask) SW_TRY(fetch_file_with(name));
    }
    return fail(Errc::kUnsupported, "it does not describe {:.100}", name);
  }

  // Adds nothing if the symbol is unknown.
  Status fetch_file_with(std::string_view symbol) {
    reflection::Request request;
    request.set_file_containing_symbol(std::string(symbol));
    const RawReply answer = ask(request.SerializeAsString());
    if (answer.is(grpc::NOT_FOUND)) return {};
    if (answer.is(grpc::UNIMPLEMENTED)) return fail(Errc::kUnsupported, "it has no gRPC reflection");
    if (answer.is(grpc::RESOURCE_EXHAUSTED)) {
      return fail(Errc::kUnsupported, "its description is over {}", format_size(VendorClient::kMaxAnswerSize));
    }
    if (!answer.is(grpc::OK)) return answer.error();

    const Error malformed = fail(Errc::kUnsupported, "its description is malformed");
    reflection::Response response;
    if (!response.ParseFromString(answer.message)) return malformed;
    const auto& files = response.file_descriptor_response().file_descriptor_proto();
    if (files.size() > kMaxFilesInAnswer) return malformed;
    for (const std::string& file : files) {
      if (!files_.emplace_back().ParseFromString(file)) return malformed;
    }
    return {};
  }

  // The method streams both ways, but one message each way looks the same on the wire as a plain call.
  RawReply ask(const std::string& request) {
    const auto in_version = [&](std::string_view version) {
      const std::string method = fmt::format("/grpc.reflection.{}.ServerReflection/ServerReflectionInfo", version);
      return channel_.call(method, request, deadline_);
    };
    const RawReply answer = in_version("v1");
    return answer.is(grpc::UNIMPLEMENTED) ? in_version("v1alpha") : answer;
  }

  RawChannel& channel_;
  const Deadline deadline_;
  std::deque<File> files_;
};

class GrpcVendorClient final : public VendorClient {
 public:
  GrpcVendorClient(RawChannel channel, const VendorSchema& schema) : channel_(std::move(channel)), schema_(schema) {}

  Result<VendorAnswer> prepare(FileId id, std::uint64_t length, Duration timeout) override {
    const auto request = schema_.encode(id, length);
    if (!request) return VendorRefusal{"too large"};
    const RawReply reply = channel_.call(method_, *request, std::chrono::system_clock::now() + timeout);
    if (reply.is(grpc::OK)) return schema_.decode(reply.message);
    // These are about one request, and no sign that the next will fail.
    for (const auto code : {grpc::NOT_FOUND, grpc::INVALID_ARGUMENT, grpc::OUT_OF_RANGE, grpc::FAILED_PRECONDITION,
                            grpc::RESOURCE_EXHAUSTED}) {
      if (reply.is(code)) return VendorRefusal{reply.status.error_message()};
    }
    return reply.error();
  }

 private:
  const std::string method_ = fmt::format("/{}/{}", kService, kMethod);
  RawChannel channel_;
  const VendorSchema schema_;
};

}  // namespace

Result<std::unique_ptr<VendorClient>> bind_vendor_client(const GrpcKeyring& keyring, const HostPort& address,
                                                         Duration timeout) {
  RawChannel channel(keyring, address);
  Reflector reflector(channel, std::chrono::system_clock::now() + timeout);
  SW_ASSIGN(const auto* service, reflector.service(kService));
  const auto method = std::ranges::find(service->method(), kMethod, &protobuf::MethodDescriptorProto::name);
  if (method == service->method().end()) return nullptr;
  if (method->client_streaming() || method->server_streaming()) {
    return fail(Errc::kUnsupported, "its {} is a stream", kMethod);
  }
  SW_ASSIGN(const auto* request, reflector.message(method->input_type()));
  SW_ASSIGN(const auto* reply, reflector.message(method->output_type()));
  const auto schema = VendorSchema::bind(*request, *reply);
  if (!schema) return fail(Errc::kUnsupported, "it offers {}, but {}", kMethod, schema.error().message);
  return std::make_unique<GrpcVendorClient>(std::move(channel), *schema);
}

}  // namespace sw
