#include "common/telemetry/views/record_formats.h"

#include "common/base/escape.h"
#include "common/seaweed/file_id.h"
#include "common/telemetry/views/json.h"

namespace sw::telemetry {

std::string as_json_line(const TransferRecord& transfer, const Origin& origin) {
  const bool succeeded = transfer.outcome == Outcome::kSuccess;
  Json line = {{"time", format_time(transfer.ended)},
               {"host", origin.host},
               {"daemon", origin.daemon},
               {"action", kActionNames.at(raw(transfer.action))},
               {"path", transfer.path},
               {"bucket", transfer.bucket},
               {"user", transfer.user ? Json(*transfer.user) : Json()},
               {"bytes", transfer.bytes},
               {"rdma_bytes", transfer.moved.rdma},
               {"http_bytes", transfer.moved.http},
               {"disk_cache_bytes", transfer.moved.disk_cache},
               {"duration_ns", in_nanoseconds(transfer.took)},
               {"outcome", succeeded ? "success" : "failure"}};
  if (!transfer.client.empty()) line["client"] = transfer.client;
  if (!succeeded) {
    line["reason"] = kOutcomeNames.at(raw(transfer.outcome));
    line["error"] = transfer.error;
  }
  return to_line(line);
}

std::string as_statsd(const TransferRecord& transfer, StatsdDialect dialect) {
  const std::string bucket = transfer.bucket.empty() ? "none" : percent_encode(transfer.bucket, "-_.");
  const auto line = [&](std::string_view name, std::uint64_t count) {
    const char* action = kActionNames.at(raw(transfer.action));
    return dialect == StatsdDialect::kPlain
               ? fmt::format("sw_rdma.{},action={},bucket={}:{}|c\n", name, action, bucket, count)
               : fmt::format("sw_rdma.{}:{}|c|#action:{},bucket:{}\n", name, count, action, bucket);
  };
  return line(transfer.outcome == Outcome::kSuccess ? "success_count" : "failed_count", 1) +
         line(transfer.action == Action::kRead ? "bytes_read" : "bytes_written", transfer.bytes);
}

std::string as_s3_event(const CommitRecord& commit, const Origin& origin) {
  const Json object = {{"key", percent_encode(commit.key, "-_.~/")},
                       {"size", commit.size},
                       {"sequencer", fmt::format("{:016X}", in_nanoseconds(commit.time.time_since_epoch()))}};
  const Json event = {{"eventVersion", "2.1"},
                      {"eventSource", "seaweedfs:sw-rdma-kd"},
                      {"awsRegion", ""},
                      {"eventTime", format_time(commit.time)},
                      {"eventName", "ObjectCreated:Put"},
                      {"userIdentity", {{"principalId", std::to_string(commit.owner)}}},
                      {"source", {{"host", origin.host}, {"daemon", origin.daemon}}},
                      {"s3",
                       {{"s3SchemaVersion", "1.0"},
                        {"bucket", {{"name", commit.bucket}, {"arn", "arn:aws:s3:::" + commit.bucket}}},
                        {"object", object}}}};
  return to_line({{"Records", Json::array({event})}});
}

}  // namespace sw::telemetry
