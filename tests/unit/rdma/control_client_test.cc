#include "client/chunks/rdma/control_client.h"

#include <doctest/doctest.h>

#include "tests/unit/rdma/scripted_exporter.h"

namespace sw {
namespace {

namespace wire = volume_server_pb;
using fake::ScriptedExporter;

TEST_CASE_FIXTURE(ScriptedExporter, "each refusal keeps its meaning, and one from a later release means busy") {
  const std::map<int, Refusal> meanings = {{wire::RDMA_REFUSAL_EXPIRED, Refusal::kExpired},
                                           {wire::RDMA_REFUSAL_MANIFEST, Refusal::kManifest},
                                           {wire::RDMA_REFUSAL_OUT_OF_RANGE, Refusal::kOutOfRange},
                                           {wire::RDMA_REFUSAL_CORRUPT, Refusal::kCorrupt},
                                           {wire::RdmaRefusal_MAX + 1, Refusal::kBusy}};
  auto& answer = *batch.add_reads();
  for (const auto& [number, meaning] : meanings) {
    answer.set_refusal(static_cast<wire::RdmaRefusal>(number));
    const auto prepared = prepare_one();
    REQUIRE(prepared);
    CHECK(std::get<Refusal>(prepared->answers.at(0)) == meaning);
  }
}

TEST_CASE_FIXTURE(ScriptedExporter, "a server that is no exporter is named as such") {
  endpoints.set_ok(true);
  endpoints.set_rdma_ip("192.0.2.1");
  endpoints.set_rdma_port(65536 + 18515);
  CHECK(endpoints_fail_with("is not sw-rdma-volume: it names no RDMA address"));
  CHECK(prepare_one().failed_with(Errc::kUnavailable));
  status = {grpc::StatusCode::UNIMPLEMENTED, ""};
  CHECK(endpoints_fail_with("is not sw-rdma-volume: it lacks the RDMA methods"));
}

TEST_CASE_FIXTURE(ScriptedExporter, "an exporter's own failure is passed on, and the next call works") {
  status = {grpc::StatusCode::INTERNAL, "out of order"};
  CHECK(endpoints_fail_with("failed: out of order"));
  status = {};
  batch.add_reads();
  CHECK(prepare_one().ok());
}

}  // namespace
}  // namespace sw
