// The client against a real gRPC server, whose schema each test changes.

#include "client/chunks/rdma/vendor_client.h"

#include <doctest/doctest.h>
#include <google/protobuf/descriptor.pb.h>
#include <google/protobuf/dynamic_message.h>
#include <google/protobuf/text_format.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include "proto/reflection.pb.h"
#include "tests/unit/rdma/fakes.h"

namespace sw {
namespace {

namespace protobuf = google::protobuf;
namespace reflection = grpc::reflection::v1alpha;
using fake::kForever;

constexpr std::string_view kService = R"(
  name: "service.proto" package: "volume_server_pb" dependency: "messages.proto"
  service {
    name: "VolumeServer"
    method { name: "PrepareRdmaRead" input_type: ".rdma.Ask" output_type: ".rdma.Told" }
  })";

constexpr std::string_view kMessages = R"(
  name: "messages.proto" package: "rdma"
  message_type {
    name: "Ask"
    field { number: 1 type: TYPE_INT32 name: "length" }
    field { number: 2 type: TYPE_FIXED32 name: "cookie" }
    field { number: 3 type: TYPE_INT64 name: "offset" }
    field { number: 4 type: TYPE_STRING name: "token" }
    field { number: 5 type: TYPE_FIXED64 name: "needle_id" }
    field { number: 300 type: TYPE_UINT64 name: "volume_id" }
  }
  message_type {
    name: "Told"
    field { number: 1 type: TYPE_UINT32 name: "rkey" }
    field { number: 2 type: TYPE_INT64 name: "length" }
    field { number: 3 type: TYPE_UINT64 name: "remote_addr" }
    field { number: 4 type: TYPE_STRING name: "error" }
    field { number: 6 type: TYPE_INT32 name: "rdma_port" }
    field { number: 7 type: TYPE_STRING name: "rdma_ip" }
    field { number: 8 type: TYPE_BOOL name: "ok" }
  })";

constexpr std::string_view kGrant =
    R"(ok: true rdma_ip: "192.0.2.1" rdma_port: 18516 remote_addr: 0xffff000000000000 rkey: 0xfffffffe length: 9)";

constexpr FileId kNeedle{VolumeId{0xfffffff1}, NeedleId{0xfffffffffffffff2}, Cookie{0xfffffff3}};

std::string replaced(std::string_view text, std::string_view from, std::string_view to) {
  REQUIRE(text.find(from) != std::string_view::npos);
  return std::string(text).replace(text.find(from), from.size(), to);
}

protobuf::FileDescriptorProto parsed(std::string_view text) {
  protobuf::FileDescriptorProto file;
  REQUIRE(protobuf::TextFormat::ParseFromString(std::string(text), &file));
  return file;
}

// Its reflection sends one file at a time, without its imports. Set the fields only while no call is under way.
class StandIn : public grpc::CallbackGenericService {
 public:
  protobuf::FileDescriptorProto service = parsed(kService);
  protobuf::FileDescriptorProto messages = parsed(kMessages);
  std::string version = "v1";
  bool silent = false;
  bool compresses = false;
  std::optional<std::string> description;  // replaces every answer of reflection
  std::string reply;
  grpc::Status prepare_status;

  std::atomic<int> calls = 0;
  std::string request;

  StandIn() {
    pool_.BuildFile(messages);
    grpc::ServerBuilder builder;
    builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port_);
    builder.RegisterCallbackGenericService(this);
    server_ = builder.BuildAndStart();
  }
  ~StandIn() override { server_->Shutdown(); }

  Result<std::unique_ptr<VendorClient>> bind(Duration timeout = kForever) const {
    return bind_vendor_client(keyring_, {"127.0.0.1", static_cast<std::uint16_t>(port_)}, timeout);
  }

  // Why it is not understood.
  std::string objection() const {
    const auto client = bind();
    REQUIRE(client.failed_with(Errc::kUnsupported));
    return client.error().message;
  }

  Result<VendorAnswer> prepare(std::string_view reply_as_text) {
    const auto told = make("rdma.Told");
    REQUIRE(protobuf::TextFormat::ParseFromString(std::string(reply_as_text), told.get()));
    reply = told->SerializeAsString();
    return (*bind())->prepare(kNeedle, 9, kForever);
  }

  std::string request_as_text() {
    const auto asked = make("rdma.Ask");
    REQUIRE(asked->ParseFromString(request));
    return asked->ShortDebugString();
  }

 private:
  class Call final : public grpc::ServerGenericBidiReactor {
   public:
    Call(StandIn& server, grpc::GenericCallbackServerContext& context) : server_(server), method_(context.method()) {
      if (server.compresses) context.set_compression_algorithm(GRPC_COMPRESS_GZIP);
      if (!silent_) StartRead(&buffer_);
    }

    void OnReadDone(bool /*ok*/) override {
      grpc::Slice slice;
      std::string message = buffer_.DumpToSingleSlice(&slice).ok() ? std::string(slice.begin(), slice.end()) : "";
      if (const grpc::Status status = server_.answer(method_, message); !status.ok()) return Finish(status);
      slice = grpc::Slice(message);
      buffer_ = grpc::ByteBuffer(&slice, 1);
      StartWriteAndFinish(&buffer_, {}, grpc::Status::OK);
    }
    void OnCancel() override {
      if (silent_) Finish(grpc::Status::CANCELLED);
    }
    void OnDone() override { delete this; }

   private:
    StandIn& server_;
    const bool silent_ = server_.silent;
    const std::string method_;
    grpc::ByteBuffer buffer_;
  };

  grpc::ServerGenericBidiReactor* CreateReactor(grpc::GenericCallbackServerContext* context) override {
    ++calls;
    return new Call(*this, *context);
  }

  // Turns the request into the reply.
  grpc::Status answer(const std::string& method, std::string& message) {
    if (method == "/volume_server_pb.VolumeServer/PrepareRdmaRead") {
      request = std::exchange(message, reply);
      return prepare_status;
    }
    if (method != "/grpc.reflection." + version + ".ServerReflection/ServerReflectionInfo") {
      return {grpc::UNIMPLEMENTED, ""};
    }
    reflection::Request asked;
    asked.ParseFromString(message);
    const auto& file = asked.file_containing_symbol().starts_with("rdma.") ? messages : service;
    reflection::Response response;
    response.mutable_file_descriptor_response()->add_file_descriptor_proto(file.SerializeAsString());
    message = description.value_or(response.SerializeAsString());
    return grpc::Status::OK;
  }

  std::unique_ptr<protobuf::Message> make(const std::string& type) {
    return std::unique_ptr<protobuf::Message>(factory_.GetPrototype(pool_.FindMessageTypeByName(type))->New());
  }

  protobuf::DescriptorPool pool_;
  protobuf::DynamicMessageFactory factory_;
  GrpcKeyring keyring_;
  int port_ = 0;
  std::unique_ptr<grpc::Server> server_;
};

TEST_CASE_FIXTURE(StandIn, "a server is spoken to in its own field numbers and types") {
  SUBCASE("v1") {}
  SUBCASE("v1alpha") {
    version = "v1alpha";
  }
  SUBCASE("another name for the address") {
    messages = parsed(replaced(kMessages, "remote_addr", "addr"));
  }
  const auto answer = prepare(kGrant);
  REQUIRE(answer);
  CHECK(std::get<VendorGrant>(*answer).endpoint == HostPort{"192.0.2.1", 18516});
  CHECK(std::get<VendorGrant>(*answer).remote == rdma::RemoteRange{0xffff000000000000, 0xfffffffe, 9});
  CHECK(request_as_text() ==
        "length: 9 cookie: 4294967283 offset: 0 needle_id: 18446744073709551602 volume_id: 4294967281");
}

TEST_CASE_FIXTURE(StandIn, "a server without the method costs one call") {
  service = parsed(replaced(kService, "PrepareRdmaRead", "Ping"));
  CHECK(*bind() == nullptr);
  CHECK(calls == 1);
}

TEST_CASE_FIXTURE(StandIn, "a schema that does not fit is named, and its method is never called") {
  const std::array<const char*, 3> changes[] = {
      {"cookie", "secret", "request has no field cookie"},
      {"rkey", "handle", "reply has no field rkey"},
      {"FIXED64", "STRING", "needle_id is a TYPE_STRING"},
      {"FIXED64", "FIXED32", "needle_id is a TYPE_FIXED32"},
      {"FIXED32", "INT32", "cookie is a TYPE_INT32"},
      {"INT64", "SINT64", "offset is a TYPE_SINT64"},
      {"3 type: TYPE_UINT64", "3 type: TYPE_UINT32", "remote_addr is a TYPE_UINT32"},
      {"BOOL", "UINT32", "ok is a TYPE_UINT32"},
      {"7 type: TYPE_STRING", "7 type: TYPE_FIXED32", "rdma_ip is a TYPE_FIXED32"},
      {R"("rkey")", R"("rkey" label: LABEL_REPEATED)", "rkey is a list"},
      {R"("token")", R"("token" label: LABEL_REQUIRED)", "requires an unknown field, token"},
      {"300", "0", "volume_id has no number of its own"},
      {"300", "5", "needle_id has no number of its own"},
      {"Told", "Said", "does not describe rdma.Told"},
  };
  for (const auto& [from, to, expected] : changes) {
    messages = parsed(replaced(kMessages, from, to));
    const std::string found = objection();
    CHECK_MESSAGE(found.ends_with(expected), found);
  }
  service = parsed(replaced(kService, "output_type", "server_streaming: true output_type"));
  CHECK(objection() == "its PrepareRdmaRead is a stream");
  CHECK(request.empty());
}

TEST_CASE_FIXTURE(StandIn, "reflection that is absent, malformed, huge or silent is given up") {
  description = "\xff";
  CHECK(objection() == "its description is malformed");
  description = "";
  CHECK(objection() == "it does not describe volume_server_pb.VolumeServer");
  description = std::string(VendorClient::kMaxAnswerSize + 1, '\0');
  CHECK(objection().starts_with("its description is over 512"));
  version = "v2";
  CHECK(objection() == "it has no gRPC reflection");
  silent = true;
  CHECK(bind(fake::kBrief).failed_with(Errc::kTimedOut));
}

TEST_CASE_FIXTURE(StandIn, "an answer that is compressed unasked is not inflated") {
  compresses = true;
  CHECK(bind().failed_with(Errc::kUnsupported));
}

TEST_CASE_FIXTURE(StandIn, "a refusal is an answer, whether it is a reply or a status") {
  CHECK(std::get<VendorRefusal>(*prepare(R"(error: "tiered")")).reason == "tiered");
  CHECK(std::get<VendorRefusal>(*prepare("")).reason.empty());
  prepare_status = {grpc::NOT_FOUND, "no needle"};
  CHECK(std::get<VendorRefusal>(*prepare(kGrant)).reason == "no needle");
  prepare_status = {grpc::INTERNAL, "broken"};
  CHECK(prepare(kGrant).error().message.ends_with("broken"));
}

TEST_CASE_FIXTURE(StandIn, "a grant that can't be is an error") {
  const std::pair<const char*, const char*> changes[] = {
      {"18516", "0"},       {"18516", "84052"},          {"192.0.2.1", ""},
      {"192.0.2.1", "a b"}, {"length: 9", "length: -9"}, {"0xffff000000000000", "0xfffffffffffffffa"},
  };
  for (const auto& [from, to] : changes) CHECK(prepare(replaced(kGrant, from, to)).failed_with(Errc::kCorrupt));
  reply = "\xff";
  CHECK((*bind())->prepare(kNeedle, 9, kForever).failed_with(Errc::kCorrupt));
}

}  // namespace
}  // namespace sw
