// FileWriter and ContentEditor together, against a byte array.
#include <doctest/doctest.h>

#include <future>
#include <map>
#include <set>

#include "client/file/compaction.h"
#include "client/file/content_editor.h"
#include "client/file/file_writer.h"
#include "common/base/interrupt.h"
#include "daemon/vfs/page_versions.h"
#include "tests/unit/daemon/fake_cluster.h"

namespace sw {
namespace {

constexpr std::uint64_t kWindow = 16 * kKiB;

struct File : testing::ReadStack {
  void write(std::uint64_t offset, const std::string& bytes) {
    if (!writer) writer.emplace(write_back, UploadTarget());
    REQUIRE(writer->write(offset, as_bytes(bytes)));
    model.resize(std::max<std::size_t>(model.size(), offset + bytes.size()));
    model.replace(offset, bytes.size(), bytes);
  }

  ContentEditor editor(ContentChange change) {
    return {{fetcher, cache, write_back, system_clock()}, std::move(change), {}};
  }

  ContentChange take_writes() {
    ContentChange change;
    if (writer) change.written = *writer->drain();
    writer.reset();
    return change;
  }

  // As the filer does, this drops the chunks that others cover.
  void commit(ContentChange change) {
    ContentEditor edit = editor(std::move(change));
    if (edit.apply(content).failed_with(Errc::kWouldBlock)) REQUIRE(edit.prepare(content));
    content = *edit.apply(content);
    const ChunkMap map(content.chunks);
    std::set<FileId> visible;
    for (const auto& extent : map.extents({0, kMaxFileSize})) visible.insert(extent.chunk->id);
    std::erase_if(content.chunks, [&](const Chunk& chunk) { return !visible.contains(chunk.id); });
  }

  std::string stored() {
    FileReader reader(content, fetcher, cache);
    return *read(reader, {0, content.size});
  }

  Uploader uploader{locator, directory, needles, {}, {}, env};
  std::unique_ptr<BufferPool> write_pool = *BufferPool::create(3 * kWindow);
  WriteBack write_back{uploader, *write_pool, kWindow};
  std::optional<FileWriter> writer;
  Content content;
  std::string model;
};

// A kernel that has mapped the file, and what its daemon's Node does.
struct MappingHost {
  static constexpr std::uint64_t kPage = 512;
  struct Page {
    std::string bytes;
    bool dirty = false;
  };

  explicit MappingHost(File& shared) : file(shared), known(std::make_shared<const Content>(shared.content)) {}

  void store(std::uint64_t offset, char byte) {
    const ByteRange range{offset / kPage * kPage, kPage};
    if (!pages.contains(range.offset)) {
      versions.make_current(range);
      FileReader reader(known, file.fetcher, file.cache);
      const auto sent = uncommitted.find(range.offset);
      pages[range.offset].bytes = sent != uncommitted.end() ? sent->second : *file.read(reader, range);
    }
    pages[range.offset].bytes[offset % kPage] = byte;
    pages[range.offset].dirty = true;
  }

  void write_back() {
    for (auto& [offset, page] : pages) {
      if (!std::exchange(page.dirty, false)) continue;
      if (!writer) writer.emplace(file.write_back, UploadTarget());
      REQUIRE(writer->write_mapped(offset, as_bytes(page.bytes), versions.bases({offset, kPage}, known)));
      uncommitted[offset] = page.bytes;
    }
    if (writer) REQUIRE(writer->drain());  // the hosts share one small pool
  }

  void invalidate_pages() {
    write_back();
    pages.clear();
    versions.dropped(PageEpoch{epoch});
  }

  void hear() {
    if (known->fingerprint() == file.content.fingerprint()) return;
    versions.outdate(std::exchange(known, std::make_shared<const Content>(file.content)), PageEpoch{++epoch});
  }

  void commit() {
    if (!writer) return;
    hear();
    file.commit({.written = *writer->drain()});
    if (versions.commit(writer->drained(), known, PageEpoch{epoch + 1})) ++epoch;
    known = std::make_shared<const Content>(file.content);
    writer.reset();
    uncommitted.clear();
  }

  File& file;
  PageVersions::Version known;
  PageVersions versions;
  std::uint64_t epoch = 0;
  std::map<std::uint64_t, Page> pages;
  std::map<std::uint64_t, std::string> uncommitted;
  std::optional<FileWriter> writer;
};

TEST_CASE_FIXTURE(File, "a write that is interrupted says how much it has taken") {
  const auto all_but_one_window = write_pool->try_take(2 * kWindow);
  REQUIRE(all_but_one_window);
  // Its upload keeps the last of the pool until the write has given up.
  std::promise<void> given_up;
  volumes.tamper_with([done = given_up.get_future().share()](const HttpRequest& /*request*/,
                                                             testing::CannedResponse& /*response*/) { done.wait(); });
  const std::string bytes = testing::noise(2 * kWindow, 1);
  writer.emplace(write_back, UploadTarget());
  {
    const std::stop_source signal;
    signal.request_stop();
    const InterruptScope interrupted(signal.get_token());
    const auto taken = writer->write(0, as_bytes(bytes));
    CHECK((taken && *taken == kWindow));
    CHECK(writer->write(kWindow, as_bytes(bytes).subspan(kWindow)).failed_with(Errc::kInterrupted));
  }
  given_up.set_value();
  commit(take_writes());
  CHECK(stored() == bytes.substr(0, kWindow));
}

TEST_CASE("hosts that change their own bytes of shared pages undo nothing, however late they hear of each other") {
  for (unsigned seed = 0; seed < 20; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    File file;
    file.model = file.content.inline_bytes = testing::noise(4 * MappingHost::kPage, seed);
    file.content.size = file.model.size();
    std::array hosts = {MappingHost(file), MappingHost(file), MappingHost(file)};
    for (unsigned step = 0; step < 600; ++step) {
      // Few places and few values, so that bytes often go back to what they were.
      const std::uint64_t offset = random() % 32 * 61;
      MappingHost& host = hosts.at(offset % hosts.size());
      const auto choice = random() % 8;
      if (choice < 4) host.store(offset, file.model[offset] = static_cast<char>(random() % 3));
      if (choice == 4) host.write_back();
      if (choice == 5) host.hear();
      if (choice == 6) host.commit();
      if (choice == 7 && random() % 4 == 0) host.invalidate_pages();
    }
    for (MappingHost& host : hosts) {
      host.write_back();
      host.commit();
    }
    CHECK(file.stored() == file.model);
  }
}

TEST_CASE("writes, truncates and holes leave what they would in a byte array") {
  for (unsigned seed = 0; seed < 20; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    File file;
    file.model = file.content.inline_bytes = testing::noise(random() % 2 * 100, seed);
    file.content.size = file.model.size();
    for (unsigned step = 0; step < 40; ++step) {
      for (auto writes = random() % 12; writes > 0; --writes) {
        file.write(random() % (4 * kWindow),
                   testing::noise(1 + random() % (2 * kWindow >> random() % 10), random() % 999));
      }
      file.commit(file.take_writes());
      const ByteRange range{random() % (5 * kWindow), 1 + random() % kWindow};
      if (const auto choice = random() % 6; choice == 0) {
        file.commit({.new_size = range.offset});
        file.model.resize(range.offset);
      } else if (choice == 1) {
        file.commit({.erased = range, .min_size = range.end()});
        file.model.resize(std::max<std::size_t>(file.model.size(), range.end()));
        file.model.replace(range.offset, range.length, range.length, '\0');
      }
      REQUIRE((file.stored() == file.model));

      std::set<std::int64_t> stamps;
      for (const Chunk& chunk : file.content.chunks) {
        REQUIRE(stamps.insert(chunk.stamp).second);
        REQUIRE(chunk.range.end() <= file.content.size);
      }
    }
  }
}

TEST_CASE_FIXTURE(File, "many small appends keep the list short, and are stored only a few times over") {
  for (unsigned line = 0; line < 2000; ++line) {
    write(model.size(), testing::noise(8, line));
    commit(take_writes());
    REQUIRE(content.chunks.size() <= kMaxChunksPerWindow);
  }
  CHECK((stored() == model));
  CHECK(volumes.bytes_stored < 10 * model.size());
}

TEST_CASE("scattered overwrites are merged once that pays, or sooner in a file whose list is too long") {
  constexpr std::uint64_t kLargeWindow = 4 * kMiB;
  const auto overwrites_before_a_merge = [](std::uint64_t length, MergePolicy policy) {
    std::mt19937 random(1);
    std::vector<Chunk> chunks = {{.range = {0, kLargeWindow}, .stamp = 2}};
    while (!range_to_merge(ChunkMap(chunks), {0, kLargeWindow}, policy)) {
      chunks.push_back({.range = {random() % (kLargeWindow - length), length}, .stamp = chunks.back().stamp + 1});
    }
    return chunks.size() - 1;
  };
  for (const std::uint64_t length : {std::uint64_t{1}, 4 * kKiB}) {
    CHECK(overwrites_before_a_merge(length, MergePolicy::kSaveSpace) > 128);
    CHECK(overwrites_before_a_merge(length, MergePolicy::kSaveSpace) < 192);
    CHECK(overwrites_before_a_merge(length, MergePolicy::kShortenList) == kMaxChunksPerWindow);
  }
  const auto policy_for = [](std::uint64_t length) {
    return merge_policy(std::vector<Chunk>(2 * kMaxExtraChunks, {.range = {0, length}}), kLargeWindow);
  };
  CHECK(policy_for(kLargeWindow) == MergePolicy::kSaveSpace);
  CHECK(policy_for(4 * kKiB) == MergePolicy::kShortenList);
}

TEST_CASE_FIXTURE(File, "a write is committed even if its neighbours can't be read to be merged") {
  volumes.tamper_with([](const HttpRequest& request, testing::CannedResponse& response) {
    if (request.method == "GET") response.code = 404;
  });
  for (unsigned line = 0; line < 2 * kMaxChunksPerWindow; ++line) {
    write(model.size(), testing::noise(8, line));
    commit(take_writes());
  }
  CHECK(content.chunks.size() == 2 * kMaxChunksPerWindow);
  volumes.tamper_with(nullptr);
  CHECK((stored() == model));
}

TEST_CASE_FIXTURE(File, "a write wins over a chunk from a clock that runs ahead") {
  content = {.size = 3, .chunks = {volumes.store(0, "old")}};
  content.chunks[0].stamp = INT64_MAX / 2;
  write(0, "new");
  commit(take_writes());
  CHECK(stored() == "new");
}

TEST_CASE_FIXTURE(File, "appends follow the end of the file, and are recognised once they are in it") {
  write(0, "ours");
  ContentChange change = take_writes();
  change.appended_at = 0;
  ContentEditor edit = editor(change);
  content = {.size = 7, .chunks = {volumes.store(0, "theirs ")}};
  CHECK_FALSE(*edit.found_in(content));
  content = *edit.apply(content);
  CHECK(stored() == "theirs ours");
  CHECK(*edit.found_in(content));
}

}  // namespace
}  // namespace sw
