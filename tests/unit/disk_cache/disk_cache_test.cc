#include "client/chunks/disk_cache/disk_cache.h"

#include <doctest/doctest.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <atomic>
#include <fstream>
#include <random>
#include <thread>

#include "client/chunks/disk_cache/chunk_file.h"
#include "common/base/log.h"

namespace sw::disk_cache {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr std::uint64_t kSize = 16 * kMiB;
constexpr Duration kTimeout = 2min;

Chunk chunk_of(std::uint64_t needle, std::uint64_t length) {
  return {.id = {.needle = NeedleId{needle}}, .range = {0, length}, .stamp = 7, .etag = "tag"};
}

std::string bytes_of(const Chunk& chunk) {
  std::mt19937_64 random(raw(chunk.id.needle));
  std::vector<std::uint64_t> words(chunk.range.length / 8 + 1);
  for (std::uint64_t& word : words) word = random();
  return std::string(as_text(std::as_bytes(std::span(words)).first(chunk.range.length)));
}

struct CountingSource final : ChunkSource {
  Status read(const ChunkRead& request, Buffer& destination) override {
    fetched += request.range.length;
    if (request.upcoming) announced = request.upcoming();
    if (failing) return Error{Errc::kUnavailable, "away"};
    bytes_of(request.chunk).copy(reinterpret_cast<char*>(destination.data()), destination.size(), request.range.offset);
    return {};
  }

  std::atomic<std::uint64_t> fetched = 0;
  std::vector<Chunk> announced;
  bool failing = false;
};

void write_at(const fs::path& path, std::streamoff offset, std::string_view bytes) {
  std::fstream(path, std::ios::in | std::ios::out).seekp(offset) << bytes;
}

struct Rig {
  Rig() {
    log::set_level(log::Level::kError);
    std::string pattern = fs::temp_directory_path() / "sw-disk-cache.XXXXXX";
    parent = ::mkdtemp(pattern.data());
    directory = parent / fmt::format("chunks-v1-{}", ::geteuid());
    restart();
  }
  ~Rig() {
    cache.reset();
    fs::remove_all(parent);
  }

  std::unique_ptr<DiskCache> open(std::uint64_t size = kSize, std::string cluster = "ours") {
    auto opened = *DiskCache::open({parent, size, 8 * kMiB, std::move(cluster)}, source, env);
    REQUIRE(opened->wait_until_idle(kTimeout));
    return opened;
  }

  void restart(std::uint64_t size = kSize, std::string cluster = "ours") {
    cache.reset();
    cache = open(size, std::move(cluster));
  }

  bool reads_right(DiskCache& through, const Chunk& chunk, ByteRange range) const {
    Buffer buffer = *pool->try_take(range.length);
    std::ranges::fill(buffer.bytes(), std::byte{});
    return through.read({.chunk = chunk, .range = range}, buffer) &&
           as_text(buffer.bytes()) == bytes_of(chunk).substr(range.offset, range.length);
  }

  // Checks the bytes, waits for the disk, and returns how many came from the source.
  std::uint64_t fetches(const Chunk& chunk, std::optional<ByteRange> range = {}) {
    const std::uint64_t before = source.fetched;
    CHECK(reads_right(*cache, chunk, range.value_or(chunk.range)));
    REQUIRE(cache->wait_until_idle(kTimeout));
    return source.fetched - before;
  }

  fs::path file_of(const Chunk& chunk) const {
    const ChunkName name = *ChunkName::of("ours", chunk);
    return directory / Shard::directory_name(name.shard()) / name.str();
  }

  std::uint64_t stored() const {
    std::uint64_t sum = 0;
    for (const auto& entry : fs::recursive_directory_iterator(directory)) {
      sum += entry.is_regular_file() ? entry.file_size() : kBlock;
    }
    return sum;
  }

  void age(const Chunk& chunk, Duration by) const {
    fs::last_write_time(file_of(chunk), fs::file_time_type::clock::now() - by);
  }

  fs::path parent;
  fs::path directory;
  Env env;
  CountingSource source;
  std::unique_ptr<BufferPool> pool = *BufferPool::create(64 * kMiB);
  std::unique_ptr<DiskCache> cache;
};

TEST_CASE_FIXTURE(Rig, "any range of a chunk that was read whole comes from the disk, after a restart too") {
  for (const std::uint64_t length : {1, 4076, 4077, 4095, 4096, 4097, 8192, 20'000}) {
    CAPTURE(length);
    const Chunk chunk = chunk_of(1, length);
    REQUIRE(fetches(chunk) == length);
    restart();
    const std::set<std::uint64_t> edges = {0, 1, 100, 4095, 4096, 4097, 8192, 12'288, 16'385, length - 1, length};
    for (const std::uint64_t begin : edges) {
      for (const std::uint64_t end : edges) {
        if (begin < end && end <= length) CHECK(fetches(chunk, ByteRange::between(begin, end)) == 0);
      }
    }
    Buffer unaligned = Buffer::on_heap(length);
    source.failing = true;
    CHECK(cache->read({.chunk = chunk, .range = chunk.range}, unaligned).ok());
    CHECK(as_text(unaligned.bytes()) == bytes_of(chunk));
    source.failing = false;
  }
}

TEST_CASE("the format is as documented") {
  const ChunkName name = *ChunkName::of("ours", chunk_of(1, 9));
  CHECK(name.str().starts_with("8b34637f08fb78dbad4012c781d30787"));
  std::string image = "123456789" + std::string(file_size_for(9) - 9, '?');
  complete_image(name, 9, std::as_writable_bytes(std::span(image)));
  CHECK(image == "123456789" + std::string(as_text(name.digest)) + "\x83\x92\x06\xe3" + std::string(4096 - 29, '\0'));
}

TEST_CASE_FIXTURE(Rig, "a range, an encrypted chunk and a failed read leave nothing on the disk") {
  Chunk chunk = chunk_of(1, 100'000);
  SUBCASE("a range") {
    CHECK(fetches(chunk, ByteRange{5000, 300}) == 300);
  }
  SUBCASE("encrypted") {
    chunk.cipher_key = "secret";
    CHECK(fetches(chunk) == 100'000);
  }
  SUBCASE("failed") {
    source.failing = true;
    Buffer buffer = Buffer::on_heap(100'000);
    CHECK(cache->read({.chunk = chunk, .range = chunk.range}, buffer).failed_with(Errc::kUnavailable));
    REQUIRE(cache->wait_until_idle(kTimeout));
  }
  CHECK(stored() == fs::file_size(directory / "ledger"));
}

TEST_CASE_FIXTURE(Rig, "another use of the same file id is a miss") {
  Chunk chunk = chunk_of(1, 100);
  REQUIRE(fetches(chunk) == 100);
  SUBCASE("stamp") {
    ++chunk.stamp;
  }
  SUBCASE("length") {
    --chunk.range.length;
  }
  SUBCASE("etag") {
    chunk.etag = "other";
  }
  SUBCASE("cookie") {
    chunk.id.cookie = Cookie{1};
  }
  SUBCASE("cluster") {
    restart(kSize, "theirs");
  }
  CHECK(fetches(chunk) == chunk.range.length);
}

TEST_CASE_FIXTURE(Rig, "a bad file is a miss, and goes") {
  constexpr std::uint64_t kLength = 20'000;
  const Chunk chunk = chunk_of(1, kLength);
  const Chunk other = chunk_of(2, kLength);
  REQUIRE(fetches(chunk) + fetches(other) == 2 * kLength);
  const fs::path file = file_of(chunk);
  SUBCASE("data") {
    write_at(file, 9000, "flip");
    CHECK(fetches(chunk, ByteRange{0, 8192}) == 0);
  }
  SUBCASE("a checksum") {
    write_at(file, kLength + 16 + 8, "flip");
  }
  SUBCASE("cut") {
    fs::resize_file(file, 16'384);
  }
  SUBCASE("longer") {
    fs::resize_file(file, kMiB);
  }
  SUBCASE("never written") {
    fs::resize_file(file, 0);
    fs::resize_file(file, file_size_for(kLength));
  }
  SUBCASE("another chunk's") {
    fs::copy_file(file_of(other), file, fs::copy_options::overwrite_existing);
  }
  const fs::path bad = parent / "bad";
  fs::copy_file(file, bad);
  CHECK(fetches(chunk, ByteRange{8200, 10}) == 10);
  CHECK_FALSE(fs::exists(file));

  fs::copy_file(bad, file);
  CHECK(fetches(chunk) == kLength);
  CHECK(fetches(chunk) == 0);
}

TEST_CASE_FIXTURE(Rig, "an empty file that a crash left is replaced") {
  const Chunk chunk = chunk_of(1, 100);
  REQUIRE(fetches(chunk) == 100);
  fs::resize_file(file_of(chunk), 0);
  CHECK(fetches(chunk) == 100);
  CHECK(fetches(chunk) == 0);
}

TEST_CASE_FIXTURE(Rig, "a file that another mount is writing is a miss, and stays") {
  const Chunk chunk = chunk_of(1, 100);
  REQUIRE(fetches(chunk) == 100);
  write_at(file_of(chunk), 0, "unfinished");
  const UniqueFd writer(::open(file_of(chunk).c_str(), O_WRONLY));
  REQUIRE(::flock(writer.get(), LOCK_EX) == 0);
  CHECK(fetches(chunk) == 100);
  CHECK(fs::equivalent(file_of(chunk), path_through(writer.get())));
}

TEST_CASE_FIXTURE(Rig, "the least recently used go first") {
  const auto nth = [](std::uint64_t n) { return chunk_of(n, kMiB); };
  for (std::uint64_t n = 1; n <= 14; ++n) {
    fetches(nth(n));
    age(nth(n), 1min * (100 - n));
  }
  age(nth(14), -48h);
  REQUIRE(fetches(nth(1), ByteRange{0, 1}) == 0);
  fetches(nth(15));
  // This one has been chosen already.
  REQUIRE(fetches(nth(2)) == 0);
  fetches(nth(16));
  for (std::uint64_t n = 1; n <= 16; ++n) CHECK(fs::exists(file_of(nth(n))) == (n != 14 && n != 3));
}

TEST_CASE_FIXTURE(Rig, "with more chunks than a sample, those in use outlast the others") {
  constexpr std::uint64_t kFit = 3700;
  const auto nth = [](std::uint64_t n) { return chunk_of(n, 10); };
  const auto fill = [&](std::uint64_t first, std::uint64_t end) {
    for (std::uint64_t n = first; n < end; ++n) {
      REQUIRE(reads_right(*cache, nth(n), {0, 10}));
      if (n % 100 == 99) REQUIRE(cache->wait_until_idle(kTimeout));
    }
  };
  fill(0, kFit);
  for (std::uint64_t n = 0; n < kFit; ++n) age(nth(n), n % 2 == 0 ? 1h : 2h);
  fill(kFit, kFit + 1000);
  int used_and_gone = 0;
  for (std::uint64_t n = 0; n < kFit; n += 2) used_and_gone += fs::exists(file_of(nth(n))) ? 0 : 1;
  CHECK(used_and_gone == 0);
  CHECK(stored() <= kSize);
}

TEST_CASE_FIXTURE(Rig, "two caches in one directory stay within the size together") {
  const auto second = open(kSize, "theirs");
  std::atomic<int> wrong = 0;
  {
    std::vector<std::jthread> readers;
    readers.reserve(4);
    for (unsigned reader = 0; reader < 4; ++reader) {
      readers.emplace_back([&, reader] {
        DiskCache& through = reader % 2 == 0 ? *cache : *second;
        std::mt19937 random(reader);
        for (int read = 0; read < 80; ++read) {
          const Chunk chunk = chunk_of(random() % 60, 256 * kKiB);
          if (!reads_right(through, chunk, chunk.range) || !through.wait_until_idle(kTimeout)) ++wrong;
        }
      });
    }
  }
  CHECK(wrong == 0);
  CHECK(stored() <= kSize);
  CHECK(stored() > kSize * 3 / 4);
}

TEST_CASE_FIXTURE(Rig, "the count recovers from whatever happens to the directory") {
  for (std::uint64_t n = 1; n <= 14; ++n) fetches(chunk_of(n, kMiB));
  SUBCASE("the ledger is removed") {
    fs::remove(directory / "ledger");
  }
  SUBCASE("the ledger is damaged") {
    write_at(directory / "ledger", 48, std::string(2048, '\0'));
  }
  SUBCASE("the chunks are removed") {
    for (std::uint64_t n = 1; n <= 14; ++n) fs::remove(file_of(chunk_of(n, kMiB)));
  }
  SUBCASE("all is removed") {
    fs::remove_all(parent);
  }
  for (std::uint64_t n = 21; n <= 26; ++n) fetches(chunk_of(n, kMiB));
  for (std::uint64_t n = 21; n <= 26; ++n) CHECK(fetches(chunk_of(n, kMiB)) == 0);
  CHECK(stored() <= kSize);
}

TEST_CASE_FIXTURE(Rig, "a smaller size holds from the start, and only our own files go") {
  restart(2 * kSize);
  const Chunk displaced = chunk_of(100, 10);
  fetches(displaced);
  const fs::path shard = file_of(displaced).parent_path();
  const std::string name = file_of(displaced).filename();
  const std::vector<fs::path> foreign = {
      parent / "notes",    parent / name,           parent / "chunks-v2-0" / shard.filename() / name,
      directory / "notes", shard / (name + ".bak"), shard / (name.substr(0, 32) + "00000000"),
      shard / "sub" / name};
  for (const fs::path& path : foreign) {
    fs::create_directories(path.parent_path());
    std::ofstream(path) << "mine";
    fs::last_write_time(path, fs::file_time_type::clock::now() - 1000h);
  }
  fs::remove(file_of(displaced));
  fs::create_symlink(foreign[0], file_of(displaced));
  CHECK(fetches(displaced) == 10);

  for (std::uint64_t n = 1; n <= 28; ++n) fetches(chunk_of(n, kMiB));
  REQUIRE(stored() > kSize);
  restart();
  CHECK(stored() <= kSize);
  CHECK(fs::is_symlink(file_of(displaced)));
  for (const fs::path& path : foreign) CHECK(fs::file_size(path) == 4);
}

TEST_CASE_FIXTURE(Rig, "while the disk is stuck, a start and reads go on, and what does not fit in memory is dropped") {
  const Chunk cached = chunk_of(100, 10);
  fetches(cached);
  UniqueFd stuck(::open(directory.c_str(), O_RDONLY));
  REQUIRE(::flock(stuck.get(), LOCK_EX) == 0);
  cache = *DiskCache::open({parent, kSize, 256 * kKiB, "ours"}, source, env);
  for (std::uint64_t n = 1; n <= 10; ++n) CHECK(reads_right(*cache, chunk_of(n, 100'000), {0, 100'000}));
  source.failing = true;
  CHECK(reads_right(*cache, cached, cached.range));
  CHECK_FALSE(cache->wait_until_idle(0s));
  stuck.reset();
  REQUIRE(cache->wait_until_idle(kTimeout));
  for (std::uint64_t n = 1; n <= 10; ++n) CHECK(fs::exists(file_of(chunk_of(n, 100'000))) == (n <= 2));
}

TEST_CASE_FIXTURE(Rig, "exporters are not told of upcoming chunks that are on the disk") {
  std::vector<Chunk> next = {chunk_of(2, 10), chunk_of(3, 10)};
  fetches(next[0]);
  Buffer buffer = Buffer::on_heap(10);
  REQUIRE(cache->read({.chunk = chunk_of(1, 10), .range = {0, 10}, .upcoming = [&] { return next; }}, buffer).ok());
  REQUIRE(source.announced.size() == 1);
  CHECK(source.announced[0].id == next[1].id);
}

TEST_CASE_FIXTURE(Rig, "files are private, and stay out of the page cache") {
  const Chunk chunk = chunk_of(1, kMiB);
  fetches(chunk);
  CHECK(fs::status(directory).permissions() == fs::perms::owner_all);
  CHECK(fs::status(file_of(chunk)).permissions() == (fs::perms::owner_read | fs::perms::owner_write));

  struct statfs system{};
  REQUIRE(::statfs(directory.c_str(), &system) == 0);
  if (system.f_type == TMPFS_MAGIC) {
    MESSAGE("skipped: a tmpfs has only the page cache");
    return;
  }
  REQUIRE(fetches(chunk) + fetches(chunk, ByteRange{0, kMiB / 2}) + fetches(chunk, ByteRange{100, kMiB / 2}) == 0);
  const UniqueFd file(::open(file_of(chunk).c_str(), O_RDONLY));
  void* const mapped = ::mmap(nullptr, kMiB, PROT_READ, MAP_SHARED, file.get(), 0);
  std::vector<unsigned char> pages(kMiB / static_cast<std::uint64_t>(::getpagesize()));
  REQUIRE(::mincore(mapped, kMiB, pages.data()) == 0);
  ::munmap(mapped, kMiB);
  CHECK(std::ranges::count_if(pages, [](unsigned char state) { return (state & 1) != 0; }) == 0);
}

TEST_CASE_FIXTURE(Rig, "a directory that can never be a cache is refused") {
  DiskCacheOptions options{parent / "other", kSize, kMiB};
  SUBCASE("a file") {
    std::ofstream(options.directory).put('x');
  }
  SUBCASE("a link in the place of our directory") {
    fs::create_directory(options.directory);
    fs::create_directory_symlink(directory, options.directory / directory.filename());
  }
  SUBCASE("inside the mount") {
    options.mount_point = fs::canonical(parent);
  }
  const auto opened = DiskCache::open(options, source, env);
  REQUIRE(opened.failed_with(Errc::kInvalid));
  CHECK(opened.error().message.find("--cache-dir") != std::string::npos);
}

}  // namespace
}  // namespace sw::disk_cache
