// Single values, as people type them or a cluster sends them.
#include "client/meta/id_map.h"
#include "client/meta/path.h"
#include "client/meta/path_rules.h"
#include "common/base/parse.h"
#include "common/net/url.h"
#include "common/seaweed/file_id.h"
#include "common/seaweed/server_address.h"
#include "exporter/admission.h"
#include "tests/fuzz/fuzz.h"

namespace sw::fuzz {
namespace {

using namespace std::literals;

SW_FUZZ(file_id, "6,01d9fddf3e", "4294967295,ffffffffffffffff00000000", "3,01637037d6_12") {
  const auto id = FileId::parse(input);
  if (!id) return;
  const auto again = FileId::parse(id->str());
  SW_PROMISE(again && *again == *id);
}

SW_FUZZ(quantity, "1.5GiB", "64 MB", "0x1f", "500ms", "2h", "yes", "1000:2000,0:5", "1000002") {
  if (const auto number = parse_number(input, 1, 65535)) SW_PROMISE(*number >= 1 && *number <= 65535);
  if (const auto size = parse_size(input, kKiB, UINT64_MAX)) {
    SW_PROMISE(*size >= kKiB && !format_size(*size).empty());
  }
  if (const auto time = parse_duration(input, 1ms, 8760h)) {
    SW_PROMISE(*time >= 1ms && *time <= 8760h && parse_duration(format_duration(*time), 0s, 8761h));
  }
  static_cast<void>(parse_bool(input));
  if (IdMap ids; ids.add(input)) {
    for (const std::string& pair : split_list(input)) {
      const auto local = static_cast<std::uint32_t>(*parse_number(split_list(pair, ':').at(0), 0, UINT32_MAX));
      SW_PROMISE(ids.to_local(ids.to_filer(local)) == local);
    }
  }
}

SW_FUZZ(url, "https://hooks.example/a?token=b#c", "HTTP://[fd00::6]:8080", "http://host?x") {
  const auto url = Url::parse(input);
  if (url) SW_PROMISE(url->target.starts_with('/') && url->target.find_first_of(" \r\n") == std::string::npos);
}

SW_FUZZ(address, "filer.example:18888", "10.0.0.6:8888.18888", "[fe80::6%eth0]:80", "::1:80", "::\0\r\n:80"s) {
  const auto check = [](const HostPort& address) {
    const auto again = HostPort::parse(address.str());
    SW_PROMISE(again && *again == address);
    // It goes into HTTP headers and logs.
    SW_PROMISE(std::ranges::all_of(address.host, [](char c) { return c > ' ' && c < 0x7f; }));
  };
  if (const auto address = HostPort::parse(input)) check(*address);
  if (const auto filer = FilerAddress::parse(input)) {
    check(filer->grpc);
    if (filer->http) check(*filer->http);
  }
}

// The networks, a space, and a client's address.
SW_FUZZ(allow_list, "10.1.0.0/16,fd00::/64 10.1.2.3", "::ffff:10.0.0.0/104, ::ffff:10.9.9.9",
        "fe80::/10 fe80::1%eth0") {
  const std::string_view networks = take_until(input, " ");
  exporter::Admission admission;
  if (!admission.allow(networks)) return;
  SW_PROMISE(admission.judge("no address", 0, 0).failed_with(Errc::kDenied));
  static_cast<void>(admission.judge(input, 0, 0));
  for (const std::string& network : split_list(networks)) {
    SW_PROMISE(admission.judge(network.substr(0, network.find('/')), 0, 0));
  }
}

SW_FUZZ(path_rules,
        R"({"version":1,"locations":[{"locationPrefix":"/a/","worm":true,"wormRetentionTimeSeconds":"9"}]})") {
  const auto rules = PathRules::parse(input);
  const FilerPath directory = FilerPath().child("a");
  if (rules && rules->write_once(directory.child("b"))) SW_PROMISE(rules->write_once_below(directory));
}

SW_FUZZ(path, "/projects/vision", "a//b/", "/caf\xc3\xa9/../x") {
  const auto path = FilerPath::parse(input);
  if (!path) return;
  SW_PROMISE(is_utf8(path->str()) && *FilerPath::parse(path->str()) == *path);
  for (FilerPath at = *path; !at.is_root(); at = at.parent()) {
    SW_PROMISE(check_name(at.name()) && at.parent().child(at.name()) == at && path->within(at));
  }
}

}  // namespace
}  // namespace sw::fuzz
