// What the daemon relies on a filer for, and what it must beware of. These run on both releases of the fake, or on the
// real filer whose address is in SW_CONTRACT_FILER.
#include <doctest/doctest.h>

#include <thread>

#include "client/file/file_reader.h"
#include "common/base/random.h"
#include "tests/sharing/data_path.h"
#include "tests/simulator/fake_filer.h"

namespace sw::sim {
namespace {

using namespace std::chrono_literals;

constexpr Duration kTimeout = 60s;

template <typename T>
T must(const Result<T>& result) {
  if (!result) FAIL(result.error().message);
  if constexpr (!std::is_void_v<T>) return *result;
}

// Two clients of one filer, and an empty directory in it.
class Contract {
 protected:
  Contract() {
    if (const char* const real = std::getenv("SW_CONTRACT_FILER")) {
      const FilerAddress address = must(FilerAddress::parse(real));
      for (auto* client : {&filer, &other}) *client = *connect_filer(address, {{address}, kTimeout}, env);
      http_ = make_http_client(system_clock());
    } else {
      SUBCASE("the oldest fake") {
        store_.emplace(FakeStore::Release::kOldest, 0s);
      }
      SUBCASE("the current fake") {
        store_.emplace(FakeStore::Release::kCurrent, 0s);
      }
      for (auto* client : {&filer, &other})
        *client = std::make_unique<FakeFiler>(*store_, network_, kTimeout, "client");
      http_ = std::make_unique<FakeFiler>(*store_, network_, kTimeout, "client");
    }
    data_.emplace(*filer, *http_, kTimeout);
    make("", FileKind::kDirectory);
  }

  bool is_current() const { return filer->capabilities().compares_entries; }
  FilerPath at(std::string_view path) const { return must(FilerPath::parse(fmt::format("{}/{}", root_, path))); }
  bool exists(std::string_view path) const { return must(find_entry(*filer, at(path))).has_value(); }

  Chunk upload(std::string_view bytes, std::int64_t stamp = 2) {
    Chunk chunk = must(data_->uploader.store({at("upload")}, std::array{as_bytes(bytes)}));
    chunk.stamp = stamp;
    return chunk;
  }

  // A file gets one chunk.
  Entry make(std::string_view path, FileKind kind = FileKind::kRegular, std::string link = "") {
    Entry entry{
        .metadata = {
            .kind = kind, .inode = random_u64() >> 1, .created = ++last_second_, .hard_link_id = std::move(link)}};
    entry.metadata.modified = entry.metadata.changed = entry.metadata.accessed = {last_second_, 5};
    if (kind == FileKind::kRegular) {
      entry.metadata.identity = FileIdentity::for_new_file();
      entry.content = {.size = 4, .chunks = {upload("data")}};
    }
    return must(filer->create(at(path), entry));
  }

  Entry make_links(std::string_view first, std::string_view second) {
    Entry entry = make(first, FileKind::kRegular, fmt::format("{:016x}\x01", random_u64()));
    entry.metadata.links = 2;
    return must(filer->create(at(second), entry));
  }

  Entry touched(Entry entry) {
    entry.metadata.changed = {++last_second_, 5};
    return entry;
  }

  // Needles are freed in order, so this waits for one that it frees last.
  bool is_freed(const Entry& entry) {
    const Entry last = make("last");
    must(filer->remove(at("last")));
    must(retry_unavailable(system_clock(), kTimeout, [&]() -> Status {
      return is_stored(last) ? fail(Errc::kUnavailable, "a removed file's needle is not freed") : Status();
    }));
    // A batch is deleted all at once.
    std::this_thread::sleep_for(store_ ? 0ms : 200ms);
    return !is_stored(entry);
  }

  std::vector<std::string> names(std::string_view directory, const ListQuery& query = {}) const {
    std::vector<std::string> found;
    for (const Entry& entry : must(filer->list(at(directory), query)).entries) found.push_back(entry.name);
    return found;
  }

  // What `other` hears of the changes since `then`, as "BEFORE>AFTER".
  std::vector<std::string> events_since(WallTime then) {
    struct Listener final : EventListener {
      void on_progress(const StreamProgress& /*progress*/) override {}
      void on_event(const Event& event) override {
        const auto name = [&](const auto& side) { return side ? side->path.relative_to(root) : ""; };
        if (name(event.after) == "end") stop.request_stop();
        if (!stop.stop_requested()) heard.push_back(fmt::format("{}>{}", name(event.before), name(event.after)));
      }
      FilerPath root;
      std::stop_source stop;
      std::vector<std::string> heard;
    } listener;
    listener.root = root_;
    make("end", FileKind::kDirectory);
    const InterruptScope scope(listener.stop.get_token());
    CHECK(other->watch(root_, then, listener).code == Errc::kInterrupted);
    return listener.heard;
  }

  // A filer that has just started has no lock manager yet.
  Result<LockAnswer> lock(const LockRequest& request) const {
    return retry_unavailable(system_clock(), kTimeout, [&] { return filer->try_lock(request); });
  }

  Env env;
  std::unique_ptr<Filer> filer;
  std::unique_ptr<Filer> other;
  const std::string unique_name = fmt::format("contract-{:x}", random_u64());

 private:
  bool is_stored(const Entry& entry) {
    Buffer bytes = Buffer::on_heap(entry.content.chunks.at(0).range.length);
    const Status read = data_->fetcher.read({entry.content.chunks[0], {0, bytes.bytes().size()}}, bytes);
    if (!read.failed_with(Errc::kNotFound)) must(read);
    return read.ok();
  }

  const FilerPath root_ = FilerPath().child(unique_name);
  std::int64_t last_second_ = 1'700'000'000;
  Network network_;
  std::optional<FakeStore> store_;
  std::unique_ptr<HttpClient> http_;
  std::optional<sharing::DataPath> data_;
};

using Names = std::vector<std::string>;

TEST_CASE_FIXTURE(Contract, "a name is created once, and with or without its directory") {
  const Entry made = make("missing/a");
  CHECK(filer->create(at("missing/a"), made).failed_with(Errc::kExists));
  CHECK(filer->lookup(at("missing")).failed_with(Errc::kNotFound));
  const Entry found = must(other->lookup(at("missing/a")));
  CHECK(Version::of(found) == Version::of(made));
  CHECK(found.metadata.modified.nanoseconds == 5);
  CHECK(is_same_object(made.metadata, found.metadata));
}

TEST_CASE_FIXTURE(Contract, "a listing is in order, and holds only the directory's own entries") {
  for (const char* path : {"b", "ab", "a", "a/c"}) make(path, FileKind::kDirectory);
  CHECK(names("") == Names{"a", "ab", "b"});
  CHECK(names("", {.after = "a"}) == Names{"ab", "b"});
  CHECK(names("", {.prefix = "a"}) == Names{"a", "ab"});
  CHECK(must(filer->list(at(""), {.limit = 2})).more);
  CHECK(names("missing").empty());
}

TEST_CASE_FIXTURE(Contract, "an update is refused if another of ours came first, or the entry has gone") {
  const Entry made = make("a");
  const Entry read = must(filer->lookup(at("a")));
  const Entry updated = must(other->update(at("a"), touched(made)));
  CHECK(filer->update(at("a"), touched(read)).failed_with(Errc::kConflict));
  CHECK(filer->update(at("a"), touched(made)).failed_with(Errc::kConflict));
  must(filer->remove(at("a")));
  CHECK(filer->update(at("a"), touched(updated)).failed_with(Errc::kNotFound));
}

TEST_CASE_FIXTURE(Contract, "an update keeps the creation time, and frees a chunk that it covers") {
  const Entry made = make("a");
  Entry edited = touched(made);
  ++edited.metadata.created;
  edited.content.chunks.push_back(upload("more", 3));
  const Entry stored = must(filer->update(at("a"), edited));
  CHECK(must(filer->lookup(at("a"))).metadata.created == made.metadata.created);
  CHECK(stored.content.chunks.size() == 1);
  CHECK(is_freed(made));
  CHECK_FALSE(is_freed(stored));
}

TEST_CASE_FIXTURE(Contract, "a removal frees data unless told not to, and spares a directory with entries") {
  make("d", FileKind::kDirectory);
  const Entry freed = make("d/a");
  const Entry kept = make("d/b");
  CHECK(filer->remove(at("d")).failed_with(Errc::kNotEmpty));
  CHECK(filer->remove(at("d/a")));
  CHECK(filer->remove(at("d/a")));
  CHECK(filer->remove_keeping_data(at("d/b")));
  CHECK(filer->remove(at("d")));
  CHECK(is_freed(freed));
  CHECK_FALSE(is_freed(kept));
}

TEST_CASE_FIXTURE(Contract,
                  "a conditional removal notices a later mtime, and on the current filer any change of ours") {
  for (const char* path : {"same", "written", "touched"}) {
    const Entry known = make(path);
    Entry edited = touched(known);
    if (path == std::string("written")) edited.metadata.modified = edited.metadata.changed;
    if (path != std::string("same")) must(filer->update(at(path), edited));
    must(filer->time());  // it is tried only just after an answer
    const bool removed = must(filer->remove_if_unchanged(at(path), known.metadata));
    CHECK(removed != exists(path));
    if (path == std::string("written") || (path == std::string("touched") && is_current())) CHECK_FALSE(removed);
  }
}

TEST_CASE_FIXTURE(Contract, "hard links share one record, and the last of them frees the data") {
  Entry entry = touched(make_links("a", "b"));
  entry.metadata.permissions = 0600;
  must(filer->update(at("b"), entry));
  CHECK(must(filer->lookup(at("a"))).metadata.permissions == 0600);
  must(filer->rename(at("a"), at("c")));
  CHECK(must(filer->lookup(at("b"))).metadata.links == 2);
  must(filer->remove(at("b")));
  CHECK(must(filer->lookup(at("c"))).metadata.links == 1);
  CHECK_FALSE(is_freed(entry));
  must(filer->remove(at("c")));
  CHECK(is_freed(entry));
}

TEST_CASE_FIXTURE(Contract, "a removal that keeps the data still counts a link out") {
  make_links("a", "b");
  must(filer->remove_keeping_data(at("a")));
  CHECK(must(filer->lookup(at("b"))).metadata.links == 1);
}

TEST_CASE_FIXTURE(Contract, "a rename frees its target's data, even if that has another name") {
  const Entry target = make_links("a", "b");
  const Entry source = make("c");
  must(filer->rename(at("c"), at("a")));
  const Entry& elder = filer->capabilities().rename_keeps_creation_time ? source : target;
  CHECK(must(filer->lookup(at("a"))).metadata.created == elder.metadata.created);
  CHECK(must(filer->lookup(at("a"))).metadata.inode == source.metadata.inode);
  CHECK(must(filer->lookup(at("b"))).metadata.links == 1);
  CHECK_FALSE(exists("c"));
  CHECK(is_freed(target));
  CHECK_FALSE(is_freed(source));
}

TEST_CASE_FIXTURE(Contract, "a rename onto a duplicate frees nothing") {
  const Entry entry = make("a");
  must(filer->create(at("b"), entry));
  must(filer->rename(at("a"), at("b")));
  CHECK_FALSE(is_freed(entry));
}

TEST_CASE_FIXTURE(Contract, "a rename makes missing parents, and only the oldest filer merges directories") {
  for (const char* path : {"d", "d/a", "e", "e/b"}) make(path, FileKind::kDirectory);
  must(filer->rename(at("d"), at("new/d")));
  CHECK(names("") == Names{"e", "new"});
  CHECK(names("new/d") == Names{"a"});
  CHECK(filer->rename(at("new/d"), at("e")).ok() != is_current());
  CHECK(names("e") == (is_current() ? Names{"b"} : Names{"a", "b"}));
  CHECK(filer->rename(at("d"), at("f")).failed_with(Errc::kNotFound));
}

TEST_CASE_FIXTURE(Contract, "others hear of each change, a rename's target first and its children last") {
  const WallTime then = must(filer->time());
  make("d", FileKind::kDirectory);
  must(filer->update(at("d/a"), touched(make("d/a"))));
  make("e", FileKind::kDirectory);
  must(filer->rename(at("d"), at("e")));
  must(other->rename(at("e/a"), at("e/b")));
  must(filer->remove(at("e/b")));
  CHECK(events_since(then) == Names{">d", ">d/a", "d/a>d/a", ">e", "e>", "d>e", "d/a>e/a", "e/b>"});
}

TEST_CASE_FIXTURE(Contract, "a lock has one holder, until its lease ends") {
  const LockAnswer first = must(lock({unique_name, 100s, "", "first"}));
  REQUIRE(first.granted());
  CHECK(must(lock({unique_name, 100s, "", "second"})).holder == "first");
  const LockAnswer renewed = must(lock({unique_name, 100s, first.token, "first"}));
  CHECK(renewed.token != first.token);
  CHECK(lock({unique_name, 100s, "wrong", "first"}).failed_with(Errc::kStale));
  CHECK(lock({unique_name, 100s, first.token, "first"}).ok() == is_current());

  const LockAnswer ended = must(lock({unique_name, 0s, renewed.token, "first"}));
  CHECK(lock({unique_name, 100s, ended.token, "first"}).failed_with(Errc::kStale));
  CHECK(must(lock({unique_name, 100s, "", "second"})).granted());
}

TEST_CASE_FIXTURE(Contract, "a missing value reads as empty") {
  CHECK(must(filer->read_value(unique_name)).empty());
  must(filer->write_value(unique_name, "value"));
  CHECK(must(other->read_value(unique_name)) == "value");
  must(filer->write_value(unique_name, ""));
  CHECK(must(other->read_value(unique_name)).empty());
}

}  // namespace
}  // namespace sw::sim
