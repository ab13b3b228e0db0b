#include "daemon/settings/configuration.h"

#include <doctest/doctest.h>

#include "common/base/config_file.h"
#include "daemon/host/record.h"
#include "daemon/host/units.h"

namespace sw {
namespace {

using namespace std::literals;

Configuration configured(std::string_view text, const OptionValues& given = {}) {
  auto parsed = Configuration::parse(given, text, "config");
  REQUIRE_MESSAGE(parsed.ok(), parsed.error().message);
  return *std::move(parsed);
}

std::string refusal(std::string_view text) {
  const auto parsed = Configuration::parse({}, text, "config");
  REQUIRE(parsed.failed_with(Errc::kInvalid));
  return parsed.error().message;
}

TEST_CASE("a config file reads the same however it was saved") {
  for (const std::string_view text : {
           "FILER=a:1\nROOT=/my files"sv,
           "FILER=a:1\r\nROOT=/my files\r\n"sv,
           "FILER=a:1\rROOT=/my files\r"sv,
           "\xef\xbb\xbf"
           "FILER=a:1\nROOT=/my files\n"sv,
           "FILER=\"a:1\"\nROOT='/my files'\n"sv,
           "export FILER=a:1\nexport\tROOT=/my\\ files\n"sv,
           "  FILER = a:1  \n\tROOT\t=\t\"/my files\" \n"sv,
           "# it's a comment\n\n; so is this\nFILER=a:1 # isn't it\n#FILER=b:2\nROOT=\"/my files\" # \"\n"sv,
           "filer=a:1\nRoot=/my \\\n  files\nCOLLECTION=\n"sv,
       }) {
    CAPTURE(text);
    const Configuration read = configured(text);
    CHECK(describe_tree(read.settings) == "a:1:/my files");
    CHECK(read.warnings.empty());
  }
}

TEST_CASE("a value keeps what is quoted, and nothing is expanded") {
  const auto value = [](std::string_view line) { return *parse_config(line, "config").at(0).value; };
  CHECK(value("A=b#c") == "b#c");
  CHECK(value("A=' b # c '") == " b # c ");
  CHECK(value("A=$HOME=`id`") == "$HOME=`id`");
  CHECK(value(R"(A="say \"x\" \n")") == R"(say "x" \n)");
  CHECK(value("A= # nothing").empty());
}

TEST_CASE("a bad line is named by its number") {
  CHECK(refusal("\r\nFILER a:1\r\n").starts_with("config:2: 'FILER a:1' is not a setting"));
  CHECK(refusal("FILER=\"a:1\nROOT=/").starts_with("config:1: FILER has a quote"));
  CHECK(refusal("A=\\\nb\nCHUNK_SIZE=big").starts_with("config:3: CHUNK_SIZE: 'big' is not a size"));
  CHECK(refusal("\xff\xfeR\0=\0"sv).starts_with("config is in UTF-16"));
  CHECK(refusal("FILER=a:1\0"sv).starts_with("config:1: "));
}

TEST_CASE("an unknown key only warns, and names the nearest") {
  const Configuration read = configured("FILLER=b:2\nRDMA_READ_TIMEOUT=7s\nRUSTLOG=debug\nCONFIG=/other");
  CHECK(read.settings.rdma.read_timeout == 7s);
  CHECK(read.settings.config_file.empty());
  REQUIRE(read.warnings.size() == 3);
  CHECK(read.warnings[0] == "config:1: unknown key FILLER is ignored; did you mean FILER?");
  CHECK(read.warnings[1].ends_with("did you mean RUST_LOG?"));
}

TEST_CASE("lines that are not ours only warn, however they are written") {
  const Configuration read = configured("set -a\nUMASK=027\nexport UMASK\nNOTE=it's\nTEXT=\"two\nlines\"\nTTL=1h");
  CHECK(read.settings.vfs.umask == 027);
  CHECK(read.settings.vfs.ttl == 1h);
  CHECK(read.warnings.size() == 4);
}

TEST_CASE("a backslash in a comment continues nothing") {
  for (const char* text : {"UMASK=027 # c:\\\nREAD_ONLY=true", "UMASK=027\t# c:\\\nREAD_ONLY=true"}) {
    CHECK(configured(text).settings.vfs.read_only);
  }
}

TEST_CASE("RUST_LOG sets the log level, unless LOG_LEVEL does") {
  const auto level = [](std::string_view text) { return configured(text).settings.log_level; };
  CHECK(level("RUST_LOG=DEBUG") == log::Level::kDebug);
  CHECK(level("RUST_LOG=warn,h2=trace") == log::Level::kWarning);
  CHECK(level("RUST_LOG=sw_kd=debug,seaweed_vfs=warn,error") == log::Level::kDebug);
  CHECK(level("RUST_LOG=off") == log::Level::kError);
  CHECK(level("LOG_LEVEL=error\nRUST_LOG=debug") == log::Level::kError);
  CHECK(level("RUST_LOG=h2=trace") == log::Level::kInfo);
  CHECK(configured("RUST_LOG=h2=trace").warnings.size() == 1);
}

TEST_CASE("what is given replaces the file's value, and a whole list") {
  constexpr std::string_view kText = "FILER=a:1,b:2\nFILER=c:3\nMAP_UID=1:2\nTTL=1h";
  CHECK(describe_tree(configured(kText).settings) == "a:1,b:2,c:3");
  const Settings settings = configured(kText, {{"filer", "d:4"}, {"filer", "e:5"}, {"map-uid", "3:4"}}).settings;
  CHECK(describe_tree(settings) == "d:4,e:5");
  CHECK(settings.owners.users.to_filer(1) == 1);
  CHECK(settings.owners.users.to_filer(3) == 4);
  CHECK(settings.vfs.ttl == 1h);
}

TEST_CASE("no two options have the same key") {
  for (const auto& spec : known_options().specs()) CHECK(known_options().find(spec.name)->name == spec.name);
}

TEST_CASE("a record keeps any text, and one of another version is refused") {
  const std::string awkward = " a\n--filer=b:1\\x41\xff ";
  const host::Record record{.options = {{"root", awkward}, {"mount", ""}}, .phase = host::Record::Phase::kStopping};
  const auto read = host::Record::decode(record.encode() + "later=field\n", "file");
  REQUIRE(read->options.size() == 2);
  CHECK(read->options[0].value == awkward);
  CHECK(last_value(read->options, "mount") == "");
  CHECK(read->phase == record.phase);
  CHECK(host::Record::decode("version=2\n", "file").failed_with(Errc::kUnsupported));
}

TEST_CASE("unit names") {
  using host::Unit;
  CHECK(Unit::for_module({"my-host", 18888}).name() == "seaweed-vfs@my-host:18888.service");
  CHECK(Unit::for_module({"::1", 18888}).filer() == "[::1]:18888");
  CHECK(Unit::for_fuse("/mnt/a-b c", 1).name() == R"(seaweed-vfs-fuse@mnt-a\x2db\x20c.service)");
  CHECK(Unit::for_fuse("/mnt", 2).name() != Unit::for_fuse("/mnt:2", 1).name());
  const std::string deep = "/" + std::string(900, '%');
  CHECK(Unit::parse(Unit::for_fuse(deep, 1).name()));
  CHECK(Unit::for_fuse(deep + "a", 1).name() != Unit::for_fuse(deep + "b", 1).name());
  CHECK_FALSE(Unit::parse("../x.service"));
}

}  // namespace
}  // namespace sw
