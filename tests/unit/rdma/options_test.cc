#include <doctest/doctest.h>

#include "client/chunks/rdma/reader_options.h"

namespace sw {
namespace {

using namespace std::chrono_literals;

struct Parsed {
  Parsed() { add_rdma_reader_options(table, options); }

  Status set(const std::string& name, const std::string& value) const {
    return table.apply({{name, value, "--" + name}});
  }

  RdmaReaderOptions options;
  OptionTable table{"test", ""};
};

TEST_CASE_FIXTURE(Parsed, "RDMA needs no setting") {
  CHECK(options.connect_timeout == 1s);
  CHECK(options.read_timeout == 2s);
  CHECK_FALSE(options.fabric.tos);
  CHECK(options.fabric.allows("mlx5_0"));
}

TEST_CASE_FIXTURE(Parsed, "lists may be split by commas or repeated") {
  CHECK(set("rdma.devices", "mlx5_1, mlx5_2"));
  CHECK(set("rdma.devices", "rxe0"));
  CHECK(options.fabric.allows("mlx5_2"));
  CHECK(options.fabric.allows("rxe0"));
  CHECK_FALSE(options.fabric.allows("mlx5_10"));

  CHECK(set("rdma.exporter", "Store-1:8080=10.0.0.6:9000,[fd00::7]:8080 = [fd00::7]:9001"));
  CHECK(set("rdma.exporter", "store-3:8080=store-3:9002"));
  CHECK(options.exporters.size() == 3);
  CHECK(options.exporters.at({"store-1", 8080}).str() == "10.0.0.6:9000");
  CHECK(options.exporters.at({"fd00::7", 8080}).str() == "[fd00::7]:9001");
}

TEST_CASE_FIXTURE(Parsed, "a server on a high port has no exporter unless one is named") {
  CHECK(options.exporter_of({"store", 65000}).failed_with(Errc::kUnavailable));
  CHECK(set("rdma.exporter", "store:65000=store:9000"));
  CHECK(options.exporter_of({"store", 65000})->port == 9000);
}

TEST_CASE_FIXTURE(Parsed, "bad values are refused") {
  CHECK(set("rdma.tos", "0x6a"));
  CHECK(options.fabric.tos == 106);
  CHECK_FALSE(set("rdma.tos", "256"));
  CHECK_FALSE(set("rdma.devices", ","));
  CHECK_FALSE(set("rdma.read-timeout", "0"));
  CHECK_FALSE(set("rdma.queue-pairs", "0"));
  CHECK_FALSE(set("rdma.queue-pairs", "33"));
  for (const char* text : {"", "a:1", "a:1=", "a=b:1", "a:1=b", "a:1=b:2=c:3"}) {
    CHECK_FALSE(set("rdma.exporter", text));
  }
}

}  // namespace
}  // namespace sw
