#include "client/meta/path_rules.h"

#include <doctest/doctest.h>

namespace sw {
namespace {

FilerPath path_of(std::string_view text) {
  return *FilerPath::parse(text);
}

TEST_CASE("a longer prefix overrides a write-once rule only in what it sets") {
  const auto rules = PathRules::parse(R"({"version": 1, "locations": [
      {"locationPrefix": "/kept/scratch/", "worm": false},
      {"location_prefix": "/kept/short", "worm_retention_time_seconds": 5},
      {"locationPrefix": "/kept/", "worm": true, "wormRetentionTimeSeconds": "60"}]})");
  REQUIRE(rules);
  CHECK(rules->write_once(path_of("/kept/file")) == PathRules::Retention(60));
  CHECK(rules->write_once(path_of("/kept/shorter/file")) == PathRules::Retention(5));
  CHECK(!rules->write_once(path_of("/kept/scratch/file")));
  CHECK(!rules->write_once(path_of("/keptnot")));
  CHECK(rules->write_once_below(path_of("/")));
  CHECK(rules->write_once_below(path_of("/kept/deep")));
  CHECK(!rules->write_once_below(path_of("/other")));
  CHECK(rules->tell_apart_files_in(path_of("/kept")));
  CHECK(!rules->tell_apart_files_in(path_of("/")));
}

TEST_CASE("in rules without a version, false lifts no write-once rule") {
  const auto rules = PathRules::parse(R"({"locations": [{"locationPrefix": "/kept/", "worm": true},
                                                        {"locationPrefix": "/kept/ssd/", "worm": false}]})");
  REQUIRE(rules);
  CHECK(rules->write_once(path_of("/kept/ssd/file")) == PathRules::Retention());
}

TEST_CASE("rules that are not what the filer writes are an error") {
  for (const char* text : {"", "[]", "{", R"({"locations": [7]})", R"({"locations": [{"locationPrefix": 7}]})"}) {
    CHECK(PathRules::parse(text).failed_with(Errc::kCorrupt));
  }
}

}  // namespace
}  // namespace sw
