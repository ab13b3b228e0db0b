#include "exporter/admission.h"

#include <doctest/doctest.h>

#include <string>

namespace sw::exporter {
namespace {

bool allows(const char* networks, const char* host) {
  Admission admission;
  REQUIRE(admission.allow(networks));
  return admission.judge(host, 0, 0).ok();
}

TEST_CASE("a network holds the addresses from its first to its last") {
  CHECK(allows("10.1.2.0/23", "10.1.2.0"));
  CHECK(allows("10.1.2.0/23", "10.1.3.255"));
  CHECK_FALSE(allows("10.1.2.0/23", "10.1.1.255"));
  CHECK_FALSE(allows("10.1.2.0/23", "10.1.4.0"));
  CHECK(allows("10.1.2.3", "10.1.2.3"));
  CHECK_FALSE(allows("10.1.2.3", "10.1.2.2"));
  CHECK(allows("10.0.0.0/8, fd00::/63", "fd00:0:0:1::7"));
  CHECK_FALSE(allows("10.0.0.0/8, fd00::/63", "fd00:0:0:2::7"));
  CHECK(allows("fe80::/64", "fe80::1%eth0"));
  CHECK_FALSE(allows("0.0.0.0/0,::/0", "?"));
}

TEST_CASE("an IPv4 client is judged alike on a socket of either family") {
  CHECK(allows("10.0.0.0/8", "::ffff:10.1.2.3"));
  CHECK(allows("::ffff:10.0.0.0/104", "10.1.2.3"));
  CHECK_FALSE(allows("::/0", "10.1.2.3"));
  CHECK_FALSE(allows("::/0", "::ffff:10.1.2.3"));
  CHECK_FALSE(allows("0.0.0.0/0", "::1"));
}

TEST_CASE("what is not clearly a network is an error") {
  for (const std::string text : {"", ",", "host", "10.1", "10.0.0.0/", "10.0.0.0/33", "10.0.0.0/-1", "10.0.0.0/8/8",
                                 "/8", "::/129", "10.1.2.3/8", "fd00::1/64", "fe80::1%eth0"}) {
    CAPTURE(text);
    CHECK(Admission().allow(text).failed_with(Errc::kInvalid));
  }
  Admission admission;
  for (std::size_t count = 0; count < Admission::kMaxNetworks; ++count) REQUIRE(admission.allow("::1"));
  CHECK_FALSE(admission.allow("::1"));
}

TEST_CASE("each limit on connections has a refusal of its own") {
  const Admission admission{.per_address = 2, .in_all = 5};
  CHECK(admission.judge("10.1.2.3", 1, 4));
  CHECK(admission.judge("10.1.2.3", 2, 4).failed_with(Errc::kQuota));
  CHECK(admission.judge("10.1.2.3", 1, 5).failed_with(Errc::kBusy));
}

}  // namespace
}  // namespace sw::exporter
