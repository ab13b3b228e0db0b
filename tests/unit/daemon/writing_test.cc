// FileWriter and ContentEditor together, against a byte array.
#include <doctest/doctest.h>

#include <set>

#include "daemon/data/compaction.h"
#include "daemon/data/content_editor.h"
#include "daemon/data/file_writer.h"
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
    return {{transport, cache, write_back, system_clock()}, std::move(change), {}};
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
    for (const auto& extent : map.extents({0, kLargestFile})) visible.insert(extent.chunk->id);
    std::erase_if(content.chunks, [&](const Chunk& chunk) { return !visible.contains(chunk.id); });
  }

  std::string stored() {
    FileReader reader(content, transport, cache);
    return *read(reader, {0, content.size});
  }

  Uploader uploader{locator, directory, needles, {}, {}, system_clock()};
  std::unique_ptr<BufferPool> write_pool = *BufferPool::create(3 * kWindow);
  WriteBack write_back{uploader, *write_pool, kWindow};
  std::optional<FileWriter> writer;
  Content content;
  std::string model;
};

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
        file.commit({.erased = range, .least_size = range.end()});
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
    REQUIRE(content.chunks.size() <= kMostChunksPerWindow);
  }
  CHECK((stored() == model));
  CHECK(volumes.bytes_stored < 10 * model.size());
}

TEST_CASE_FIXTURE(File, "a write is committed even if its neighbours can't be read to be merged") {
  volumes.tamper_with([](const HttpRequest& request, testing::CannedResponse& response) {
    if (request.method == "GET") response.code = 404;
  });
  for (unsigned line = 0; line < 2 * kMostChunksPerWindow; ++line) {
    write(model.size(), testing::noise(8, line));
    commit(take_writes());
  }
  CHECK(content.chunks.size() == 2 * kMostChunksPerWindow);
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
