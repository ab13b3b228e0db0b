#include "client/file/file_reader.h"

#include <doctest/doctest.h>

#include <random>
#include <thread>

#include "tests/unit/daemon/fake_cluster.h"

namespace sw {
namespace {

// A READ that timed out: the reader keeps the buffer, and the card may still write to it.
struct StalledReader final : DirectReader {
  Status read(const DirectRead& /*request*/, Buffer& destination) override {
    kept = std::move(destination);
    return Error{Errc::kTimedOut, "timed out"};
  }
  Status connect(const HostPort& /*server*/) override { return {}; }

  Buffer kept;
};

struct Stack : testing::ReadStack {
  using ReadStack::ReadStack;

  void write(std::uint64_t offset, std::size_t size, bool with_sums = true) {
    const std::string bytes = testing::noise(size, static_cast<unsigned>(content.chunks.size()));
    model.resize(std::max<std::size_t>(model.size(), offset + size));
    model.replace(offset, size, bytes);
    content.size = model.size();
    content.chunks.push_back(volumes.store(offset, bytes, with_sums));
  }

  bool reads_right(FileReader& reader, ByteRange range) const {
    range = range.intersect({0, model.size()});
    const auto bytes = read(reader, range);
    return bytes && *bytes == model.substr(range.offset, range.length);
  }

  Content content;
  std::string model;
};

TEST_CASE_FIXTURE(Stack, "many readers get the right bytes from a pool that is far too small for them") {
  std::mt19937 random(1);
  for (int i = 0; i < 60; ++i) write(random() % (12 * kMiB), 1 + random() % (kMiB >> random() % 8), i % 2 == 0);
  write(13 * kMiB, 5 * kMiB);  // too long to be held whole
  write(18 * kMiB, 5 * kMiB, false);
  FileReader reader(content, fetcher, cache);

  std::atomic<int> wrong = 0;
  {
    std::vector<std::jthread> threads;
    threads.reserve(12);
    for (unsigned seed = 0; seed < 12; ++seed) {
      threads.emplace_back([&, seed] {
        std::mt19937 own(seed);
        std::uint64_t at = 0;
        for (int step = 0; step < 60; ++step) {
          if (own() % 8 == 0 || at >= model.size()) at = own() % model.size();
          const ByteRange range{at, 1 + own() % kMiB};
          wrong += reads_right(reader, range) ? 0 : 1;
          at = range.end();
        }
      });
    }
  }
  CHECK(wrong == 0);
}

TEST_CASE_FIXTURE(Stack, "a stream fetches each needle once, and a random read only its block") {
  for (std::uint64_t i = 0; i < 32; ++i) write(i * 256 * kKiB, 256 * kKiB);
  FileReader stream(content, fetcher, cache);
  for (std::uint64_t at = 0; at < model.size(); at += 128 * kKiB) REQUIRE(reads_right(stream, {at, 128 * kKiB}));
  CHECK(volumes.bytes_sent.exchange(0) == model.size());

  FileReader jumper(content, fetcher, cache);
  REQUIRE(reads_right(jumper, {kMiB + 5, 100}));
  CHECK(volumes.bytes_sent == BlockSums::kMinBlock);
}

TEST_CASE_FIXTURE(Stack, "an answer that fails a check is taken from the other replica, or is an error") {
  constexpr ByteRange kInTheMiddle{100 * kKiB, 100};
  write(0, 200 * kKiB);
  ByteRange range{0, 200 * kKiB};
  std::function<void(testing::CannedResponse&)> damage;
  SUBCASE("a flipped bit") {
    damage = [](auto& response) { response.body[999] ^= 1; };
  }
  SUBCASE("a short body") {
    damage = [](auto& response) { response.body.pop_back(); };
  }
  SUBCASE("a long body") {
    damage = [](auto& response) { response.body += 'x'; };
  }
  SUBCASE("no CRC") {
    damage = [](auto& response) { response.headers.clear(); };
  }
  SUBCASE("a flipped bit in a range") {
    range = kInTheMiddle;
    damage = [](auto& response) { response.body.back() ^= 1; };
  }
  SUBCASE("another range") {
    range = kInTheMiddle;
    damage = [](auto& response) { response.headers["Content-Range"] = "bytes 0-99/1000"; };
  }
  SUBCASE("a range that is ignored") {
    range = kInTheMiddle;
    damage = [](auto& response) { response.code = 200; };
  }

  for (const std::string_view broken : {"a", "b", "ab"}) {
    volumes.tamper_with([&](const HttpRequest& request, testing::CannedResponse& response) {
      if (broken.find(request.server.host) != std::string_view::npos) damage(response);
    });
    FileReader reader(content, fetcher, cache);
    CHECK((broken == "ab" ? read(reader, range).failed_with(Errc::kCorrupt) : reads_right(reader, range)));
    volumes.tamper_with(nullptr);
  }
}

TEST_CASE_FIXTURE(Stack, "of the chunks that are too large for the pool, only one is kept") {
  for (std::uint64_t i = 0; i < 2; ++i) {
    write(i * 2 * kMiB, 2 * kMiB);
    content.chunks.back().compressed = true;
  }
  FileReader reader(content, fetcher, cache);
  const auto held = [&](const Chunk& chunk) { return cache.holds({.read = {chunk, {0, chunk.range.length}}}); };
  REQUIRE(reads_right(reader, {5, 1}));
  CHECK(held(content.chunks[0]));
  REQUIRE(reads_right(reader, {3 * kMiB, 1}));
  CHECK_FALSE(held(content.chunks[0]));
}

TEST_CASE("after a READ that may still be running, HTTP fills another buffer") {
  auto direct = std::make_unique<StalledReader>();
  StalledReader& stalled = *direct;
  Stack stack(std::move(direct));
  stack.write(0, 1000);
  FileReader reader(stack.content, stack.fetcher, stack.cache);
  ReadReply reply;
  REQUIRE(reader.read({0, 1000}, reply));
  REQUIRE(stalled.kept.size() == 1000);
  std::ranges::fill(stalled.kept.bytes(), std::byte{0});
  CHECK(as_text(reply.pieces()[0]) == stack.model);
}

}  // namespace
}  // namespace sw
