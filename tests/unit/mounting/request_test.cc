#include "mount-helper/request.h"

#include <doctest/doctest.h>
#include <sys/mount.h>

#include "common/base/retry.h"
#include "daemon/settings/configuration.h"
#include "mount-helper/arguments.h"

namespace sw::helper {
namespace {

Settings settings_for(std::string_view source, std::string_view options = "") {
  const auto request = Request::parse(source, options, false);
  REQUIRE_MESSAGE(request.ok(), request.error().message);
  return Configuration::of(request->given)->settings;
}

std::string request_refusal(std::string_view source, std::string_view options = "") {
  const auto request = Request::parse(source, options, false);
  REQUIRE(request.failed_with(Errc::kInvalid));
  return request.error().message;
}

TEST_CASE("the forms of a source") {
  const auto tree = [](std::string_view source, std::string_view options = "") {
    return describe_tree(settings_for(source, options));
  };
  CHECK(tree("host:18888") == "host:18888");
  CHECK(tree("host:18888:/") == "host:18888");
  CHECK(tree("host:8888.18888:/a:b/c/") == "host:18888:/a:b/c");
  CHECK(tree("[fd00::1]:18888/a") == "[fd00::1]:18888:/a");
  CHECK(tree("a:1,b:2:/c") == "a:1,b:2:/c");
  CHECK(tree("none").empty());
  CHECK(tree("none:/c", "filer=a:1,filer=b:2") == "a:1,b:2:/c");
  CHECK(tree("seaweed", "filer=\"a:1,b:2\",root=/c") == "a:1,b:2:/c");
  CHECK(tree("a:1", "filer=a:1,filer=b:2") == "a:1,b:2");
}

TEST_CASE("a hard mount, in either spelling") {
  CHECK(settings_for("a:1", "hard").vfs.retry_time == kNoTimeout);
  CHECK(settings_for("a:1", "retry-time=Hard").vfs.retry_time == kNoTimeout);
  CHECK(request_refusal("a:1", "retry-time=soft").find("or hard") != std::string::npos);
}

TEST_CASE("a source that is wrong, or that the options contradict") {
  CHECK(request_refusal("host").find("has no port") != std::string::npos);
  CHECK(request_refusal("http://host:8888/a").find("is a URL") != std::string::npos);
  CHECK(request_refusal("a:1:/b/../c").find("'..'") != std::string::npos);
  CHECK(request_refusal("a:1", "filer=b:2").find("different filers") != std::string::npos);
  CHECK(request_refusal("a:1:/b", "root=/c").find("different directories") != std::string::npos);
}

TEST_CASE("options go to the kernel, to the daemon or nowhere") {
  constexpr std::string_view kOptions =
      "rw,nosuid,_netdev,nofail,x-systemd.automount,x-systemd.idle-timeout=1m,defaults,,ro,noexec,exec,"
      "default_permissions,user_id=0,allow_other=no,distributed-locks,RDMA.tos=4,context=\"a:b:s0:c1,c2\"";
  const Settings settings = settings_for("a:1", kOptions);
  CHECK_FALSE(settings.allow_other);
  CHECK(settings.vfs.distributed_locks);
  CHECK(settings.rdma.fabric.tos == 4);
  const auto flags = host::MountFlags::parse(Request::parse("a:1", kOptions, false)->flags);
  CHECK(flags->bits == (MS_RDONLY | MS_NOSUID));
  CHECK(flags->security == "context=\"a:b:s0:c1,c2\"");
}

TEST_CASE("no option of the daemon is taken for one of mount's") {
  for (const auto& spec : known_options().specs()) {
    CAPTURE(spec.name);
    CHECK(host::MountOptions::parse(spec.name + "=1")->specific.size() == 1);
  }
}

TEST_CASE("bad options") {
  CHECK(request_refusal("a:1", "log-levle=debug") == "unknown option 'log-levle'; did you mean 'log-level'?");
  CHECK(request_refusal("a:1", "chunkSizeLimitMB=8").ends_with("did you mean 'chunk-size'?"));
  CHECK(request_refusal("a:1", "readOnly").ends_with("did you mean 'read-only'?"));
  CHECK(request_refusal("a:1", "allowOthers").ends_with("did you mean 'allow-other'?"));
  for (const std::string unlike : {"tls", "soft", "vers", "writebackCache"}) {
    CHECK(request_refusal("a:1", unlike) == "unknown option '" + unlike + "'; sw-rdma-kd --help lists them all");
  }
  CHECK(request_refusal("a:1", "netdev") == "unknown option 'netdev'; did you mean '_netdev'?");
  CHECK(request_refusal("none", "filer=a:1,b:2").find("repeat the key") != std::string::npos);
  CHECK(request_refusal("a:1", "collection").find("collection=NAME") != std::string::npos);
  CHECK(request_refusal("a:1", "ttl=soon").starts_with("option ttl: 'soon'"));
  CHECK(request_refusal("a:1", "root=\"/a,ro").find("quote") != std::string::npos);
  CHECK(request_refusal("a:1", "mount=/etc").find("sets 'mount' itself") != std::string::npos);
  CHECK(Request::parse("a:1", "levle=debug", true)->warnings.size() == 1);
}

TEST_CASE("the command line that mount gives") {
  const std::vector<std::string> words = {"mount.seaweedvfs", "a:1", "/mnt", "-sn", "-o", "ro", "-ottl=1h", "--", "-v"};
  const auto parsed = Arguments::parse(words, "sfnv");
  CHECK(parsed->operands == std::vector<std::string>{"a:1", "/mnt", "-v"});
  CHECK(parsed->switches == "sn");
  CHECK(parsed->options == "ro,ttl=1h");
  for (const std::string bad : {"-x", "--filer", "-o"}) {
    CHECK(Arguments::parse(std::vector<std::string>{"helper", bad}, "sfnv").error().message.find(bad) != bad.npos);
  }
}

}  // namespace
}  // namespace sw::helper
