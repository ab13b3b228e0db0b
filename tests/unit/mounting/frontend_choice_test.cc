#include "mount-helper/frontend_choice.h"

#include <doctest/doctest.h>

#include "mount-helper/request.h"

namespace sw::helper {
namespace {

using Step = Choice::Step;
using Device = ModuleView::Device;
using Phase = host::Record::Phase;

OptionValues options_for(std::string_view source, std::string_view options) {
  return Request::parse(source, options, false)->given;
}

// It has no FUSE unless a test says so, so that a mount with no options wants the module.
struct Host {
  ModuleView view{.module = host::ModuleState{.version = "0.1.4"}, .device = Device::kFree, .has_fuse = false};
  std::string config;
  bool borrows_tree = false;

  // With one mount.
  host::FoundRecord& serve(std::string_view source, std::string_view options = "") {
    view.device = Device::kHeld;
    view.module->references = 2;
    return view.daemon.emplace(host::FoundRecord{
        {.options = options_for(source, options), .phase = Phase::kServing, .from_helper = true}, true, 7});
  }

  void crash() {
    view.device = Device::kFree;
    --view.module->references;
    view.daemon->running = false;
  }

  Result<Choice> choice(std::string_view source, std::string_view options) const {
    const OptionValues named = options_for(source, options);
    return choose_frontend({*Configuration::parse(named, config, "config"), named, borrows_tree}, view);
  }

  Step step(std::string_view source, std::string_view options = "") const {
    const auto made = choice(source, options);
    REQUIRE_MESSAGE(made, made.error().message);
    return made->step;
  }

  bool fails_with(std::string_view reason, std::string_view source, std::string_view options = "") const {
    const auto made = choice(source, options);
    return !made && made.error().message.find(reason) != std::string::npos;
  }

  // A mount that wanted the module gets FUSE. Where there is none, or the module is forced, it fails for that reason.
  void check_fuse(std::string_view reason, std::string_view source, const std::string& options = "") const {
    CAPTURE(source);
    CAPTURE(options);
    CHECK(fails_with(reason, source, options));
    Host with_fuse = *this;
    with_fuse.view.has_fuse = true;
    CHECK(with_fuse.step(source, options) == Step::kFuse);
    CHECK(with_fuse.fails_with(reason, source, options + ",frontend=kmod"));
    with_fuse.borrows_tree = true;
    CHECK(with_fuse.step(source, options) == Step::kFuse);
    CHECK(with_fuse.choice(source, options)->reason.find(reason) != std::string::npos);
  }
};

TEST_CASE_FIXTURE(Host, "a module that is merely loaded is used only under frontend=kmod") {
  view.has_fuse = true;
  CHECK(step("a:1") == Step::kFuse);
  CHECK(step("a:1", "frontend=kmod") == Step::kStartDaemon);
  config = "FILER=a:1";
  CHECK(step("none") == Step::kFuse);
  config += "\nFRONTEND=kmod";
  CHECK(step("none") == Step::kStartDaemon);
  CHECK(step("none", "frontend=auto") == Step::kFuse);
}

TEST_CASE_FIXTURE(Host, "a daemon that the administrator runs chooses the module, for as long as it runs") {
  view.has_fuse = true;
  config = "FILER=a:1";
  host::Record& record = serve("a:1").record;
  record.from_helper = false;
  CHECK(step("none") == Step::kMount);
  CHECK(step("a:1:/sub") == Step::kMount);
  CHECK(step("none", "frontend=fuse") == Step::kFuse);
  CHECK(step("b:2") == Step::kFuse);
  record.phase = Phase::kStarting;
  CHECK(step("none") == Step::kWait);
  crash();
  CHECK(step("none") == Step::kFuse);
}

TEST_CASE_FIXTURE(Host, "one mount's choice of the module is not made for the next") {
  view.has_fuse = true;
  serve("a:1", "frontend=kmod");
  CHECK(step("a:1") == Step::kFuse);
  CHECK(step("a:1", "frontend=kmod") == Step::kMount);
  view.module->references = 1;
  CHECK(step("a:1") == Step::kFuse);
  CHECK(step("b:2") == Step::kFuse);
}

TEST_CASE_FIXTURE(Host, "a mount of whatever the module's daemon serves gets that daemon") {
  view.has_fuse = true;
  serve("a:1", "frontend=kmod");
  borrows_tree = true;
  CHECK(step("a:1") == Step::kMount);
}

TEST_CASE_FIXTURE(Host, "without FUSE, a tested module that is free is used") {
  CHECK(step("a:1") == Step::kStartDaemon);
  CHECK(step("a:1", "frontend=fuse") == Step::kFuse);
  view.module->version = "0.2.0";
  CHECK(fails_with("version 0.2.0", "a:1"));
  CHECK(fails_with("no FUSE", "a:1"));
  CHECK(step("a:1", "frontend=kmod") == Step::kStartDaemon);
  view.module.reset();
  check_fuse("not installed", "a:1");
}

TEST_CASE_FIXTURE(Host, "the administrator's daemon on an untested module is used only under frontend=kmod") {
  view.has_fuse = true;
  view.module->version = "0.2.0";
  serve("a:1").record.from_helper = false;
  CHECK(step("a:1") == Step::kFuse);
  CHECK(step("a:1", "frontend=kmod") == Step::kMount);
}

TEST_CASE_FIXTURE(Host, "what only FUSE can do picks FUSE") {
  check_fuse("allow-other", "a:1", "allow-other=false");
  check_fuse("retry-time", "a:1", "retry-time=21s");
  check_fuse("retry-time", "a:1", "hard");
  check_fuse("sync", "a:1", "mount-flags=sync");
  CHECK(step("a:1", "allow_other,retry-time=20s") == Step::kStartDaemon);
}

TEST_CASE_FIXTURE(Host, "a cache that the module's unit could not write rules the module out") {
  CHECK(step("a:1", "cache-dir=/nvme") == Step::kStartDaemon);
  view.sandboxed = true;
  for (const char* outside : {"/nvme", "/var/cache/seaweedfs-vfs-2", "/var/cache/seaweedfs-vfs/../apt"}) {
    CHECK(fails_with("can keep a cache only in", "a:1", std::string("cache-dir=") + outside));
  }
  for (const char* options : {"", "cache-dir=/var/cache/seaweedfs-vfs", "cache-dir=/var/cache/seaweedfs-vfs/models/",
                              "cache-dir=/nvme,cache-size=0", "cache-dir=/nvme,frontend=kmod"}) {
    CHECK(step("a:1", options) == Step::kStartDaemon);
  }
}

TEST_CASE_FIXTURE(Host, "a running daemon's cache counts only for a mount that names one") {
  view.sandboxed = true;
  serve("a:1", "cache-dir=/nvme,cache-size=1G");
  CHECK(step("a:1") == Step::kMount);
  CHECK(step("a:1", "cache-dir=/nvme,cache-size=1024M") == Step::kMount);
  check_fuse("cache-dir", "a:1", "cache-dir=/other");
}

TEST_CASE_FIXTURE(Host, "distributed-locks must match the module's parameter if it is given") {
  check_fuse("distributed_locks=0", "a:1", "distributed-locks");
  CHECK(step("a:1", "distributed-locks=false") == Step::kStartDaemon);
  config = "DISTRIBUTED_LOCKS=true";
  check_fuse("distributed_locks=0", "a:1");
  view.module->distributed_locks = true;
  check_fuse("distributed_locks=1", "a:1", "distributed-locks=false");
  CHECK(step("a:1", "distributed-locks") == Step::kStartDaemon);
}

TEST_CASE_FIXTURE(Host, "the default of distributed-locks suits the module however it was loaded") {
  CHECK(step("a:1") == Step::kStartDaemon);
  view.module->distributed_locks = true;
  CHECK(step("a:1") == Step::kStartDaemon);
}

TEST_CASE_FIXTURE(Host, "the default of distributed-locks joins a daemon that has it off, unless that can make way") {
  host::FoundRecord& daemon = serve("a:1", "distributed-locks=false");
  CHECK(step("a:1") == Step::kMount);
  view.module->references = 1;
  CHECK(step("a:1") == Step::kStopDaemon);
  daemon.record.from_helper = false;
  CHECK(step("a:1") == Step::kMount);
}

TEST_CASE_FIXTURE(Host, "the default of distributed-locks suits mounts that a daemon with it off has left") {
  serve("a:1", "distributed-locks=false");
  crash();
  CHECK(step("a:1") == Step::kStartDaemon);
}

TEST_CASE_FIXTURE(Host, "distributed-locks must match the running daemon's if it is given") {
  view.module->distributed_locks = true;
  serve("a:1", "distributed-locks=false");
  check_fuse("another distributed-locks", "a:1", "distributed-locks");
}

TEST_CASE_FIXTURE(Host, "a device that is not ours to use") {
  view.device = Device::kUnusable;
  check_fuse("cannot be opened", "a:1");
  serve("a:1").running = false;
  check_fuse("not known", "a:1");
}

TEST_CASE_FIXTURE(Host, "a running daemon is shared by mounts of what it serves") {
  serve("Host:1,b:2:/data");
  CHECK(step("host:1:/data") == Step::kMount);
  CHECK(step("b:2:/data/set") == Step::kMount);
  for (const char* other : {"c:3:/data", "host:2:/data", "host:1", "host:1:/database"}) {
    check_fuse("serves Host:1,b:2:/data", other);
  }
}

TEST_CASE_FIXTURE(Host, "options that change what is seen or stored must agree, named or not") {
  serve("a:1", "ttl=1h,map-uid=1:2,map-uid=3:4");
  check_fuse("another ttl", "a:1", "map-uid=1:2,map-uid=3:4");
  config = "TTL=60m\nMAP_UID=1:2,3:4";
  CHECK(step("a:1", "xattrs=yes,quota=0k") == Step::kMount);
  check_fuse("another map-uid", "a:1", "map-uid=1:2");
  check_fuse("another read-only", "a:1", "read-only");
}

TEST_CASE_FIXTURE(Host, "tuning must agree only if the mount names it") {
  serve("a:1", "memory-budget=1G");
  config = "LOG_LEVEL=warning";
  CHECK(step("a:1") == Step::kMount);
  CHECK(step("a:1", "memory-budget=1024MiB,mount-timeout=5s") == Step::kMount);
  check_fuse("another log-level", "a:1", "log-level=debug");
}

TEST_CASE_FIXTURE(Host, "a daemon makes way only if the helper started it and nobody needs it") {
  host::FoundRecord& daemon = serve("a:1");
  view.module->references = 1;
  CHECK(step("a:1") == Step::kMount);
  CHECK(step("b:2") == Step::kStopDaemon);
  SUBCASE("by hand") {
    daemon.record.from_helper = false;
  }
  SUBCASE("out of sight") {
    daemon.pid = 0;
  }
  SUBCASE("awaited") {
    view.awaited = true;
  }
  SUBCASE("starting") {
    daemon.record.phase = Phase::kStarting;
  }
  check_fuse("serves a:1", "b:2");
}

TEST_CASE_FIXTURE(Host, "a daemon that is starting or stopping is waited for") {
  serve("a:1").record.phase = Phase::kStarting;
  CHECK(step("a:1") == Step::kWait);
  serve("a:1").record.phase = Phase::kStopping;
  CHECK(step("b:2") == Step::kWait);
}

TEST_CASE_FIXTURE(Host, "mounts that a dead daemon left never get other files") {
  serve("a:1");
  crash();
  CHECK(step("a:1") == Step::kStartDaemon);
  check_fuse("left from a daemon of a:1", "b:2");
  check_fuse("left from a daemon of a:1", "a:1:/sub");
  SUBCASE("whose record is lost") {
    view.daemon.reset();
    check_fuse("not known", "a:1");
  }
  SUBCASE("until they have gone") {
    view.module->references = 0;
    CHECK(step("b:2") == Step::kStartDaemon);
  }
}

}  // namespace
}  // namespace sw::helper
