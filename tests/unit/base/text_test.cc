// Everything that turns people's or SeaweedFS's text into values.
#include <doctest/doctest.h>

#include <array>

#include "common/base/log.h"
#include "common/base/options.h"
#include "common/base/parse.h"
#include "common/seaweed/checksum.h"
#include "common/seaweed/file_id.h"
#include "common/seaweed/server_address.h"

namespace sw {
namespace {

using namespace std::chrono_literals;

TEST_CASE("sizes and durations are read as people type them") {
  for (const char* text : {"1536k", "1.5M", " 1.5 MiB ", "1.5mb", "1572864"}) {
    CHECK(*parse_size(text, 0, kGiB) == 1536 * kKiB);
  }
  for (const char* text : {"", "M", "-1", "1x", "1e3", "nan", "2G", "1 M B"}) CHECK_FALSE(parse_size(text, 0, kGiB));
  for (const char* text : {"90", "90S", "1.5m", "90000ms"}) CHECK(*parse_duration(text, 0s, 1h) == 90s);
  for (const char* text : {"", "soon", "-1s", "2h", "1 fortnight"}) CHECK_FALSE(parse_duration(text, 0s, 1h));
}

TEST_CASE("a filer's address has three forms") {
  CHECK(FilerAddress::parse("filer:18888")->grpc == HostPort{"filer", 18888});
  CHECK(FilerAddress::parse("10.0.0.6:8888.9000")->grpc == HostPort{"10.0.0.6", 9000});
  CHECK(FilerAddress::parse("10.0.0.6:8888.9000")->http == HostPort{"10.0.0.6", 8888});
  CHECK(FilerAddress::parse("[fd00::6]:18888")->grpc.str() == "[fd00::6]:18888");
  CHECK(FilerAddress::parse("[fd00::6]:18888")->http == HostPort{"fd00::6", 8888});
  for (const char* text :
       {"", "filer", "filer:", ":1", "filer:0", "filer:65536", "[::1]", "a b:1", "http://a:1", "a:1."}) {
    CHECK_MESSAGE(FilerAddress::parse(text).failed_with(Errc::kInvalid), text);
  }
}

TEST_CASE("file ids are written as SeaweedFS writes them") {
  const FileId id = *FileId::parse("6,01d9fddf3e");
  CHECK(id == FileId{VolumeId{6}, NeedleId{1}, Cookie{0xd9fddf3e}});
  CHECK(id.str() == "6,01d9fddf3e");
  CHECK(FileId::parse("6,ff0000000a_1")->str() == "6,01000000000a");
  for (const char* text : {"", "6", "6,d9fddf3e", "x,01d9fddf3e", "4294967296,01d9fddf3e", "6,01d9fddf3e_",
                           "6,01d9fddf3g", "6,ffffffffffffffff00000000_1"}) {
    CHECK_MESSAGE(!FileId::parse(text), text);
  }
}

TEST_CASE("CRC32C matches the standard's check value, in pieces and in the old form") {
  CHECK(crc32c(as_bytes("123456789")) == 0xe3069283);
  CHECK(crc32c(as_bytes("6789"), crc32c(as_bytes("12345"))) == 0xe3069283);
  CHECK(checksum_matches(0xe3069283, 0xc78ab0e5));
  CHECK_FALSE(checksum_matches(0xe3069283, 0xe3069282));
}

TEST_CASE("a name can't forge a log line") {
  CHECK(log::printable("a\nb\x1b") == "a\\x0ab\\x1b");
}

TEST_CASE("options") {
  std::uint16_t port = 0;
  bool enabled = false;
  OptionTable table("program", "");
  table.add({"rdma.port", "PORT", "18516", ""}, port, parse_port);
  table.add({"rdma.enabled", "", "true", ""}, enabled, parse_bool);
  const auto parse = [&](const char* first, const char* second) {
    const std::array words = {"program", first, second};
    return table.parse_command_line(words.size(), words.data());
  };
  CHECK(port == 18516);

  SUBCASE("take one dash or two") {
    REQUIRE(parse("-rdma.port=7", "--rdma.enabled=FALSE"));
    CHECK(port == 7);
    CHECK_FALSE(enabled);
  }
  SUBCASE("name the nearest known one") {
    CHECK(parse("--rdma.prot", "7").error().message.find("did you mean --rdma.port?") != std::string::npos);
  }
  SUBCASE("don't swallow the next option as a value") {
    CHECK(parse("--rdma.port", "--rdma.enabled").error().message.starts_with("--rdma.port needs a value"));
  }
}

}  // namespace
}  // namespace sw
