#include "common/base/buffer_pool.h"

#include <doctest/doctest.h>

#include <atomic>
#include <random>
#include <thread>
#include <vector>

namespace sw {
namespace {

TEST_CASE("buffers never overlap, and all the room comes back") {
  const auto pool = *BufferPool::create(kMiB);
  std::mt19937 random(1);
  std::vector<Buffer> held;
  for (int step = 0; step < 5000; ++step) {
    if (!held.empty() && random() % 2 == 0) {
      held.erase(held.begin() + static_cast<std::ptrdiff_t>(random() % held.size()));
    } else if (auto buffer = pool->try_take(1 + random() % (100 * kKiB))) {
      for (const Buffer& other : held) {
        REQUIRE((buffer->data() + buffer->size() <= other.data() || other.data() + other.size() <= buffer->data()));
      }
      held.push_back(*std::move(buffer));
    }
    REQUIRE(pool->used() <= pool->capacity());
  }
  held.clear();
  CHECK(pool->try_take(kMiB).has_value());
}

TEST_CASE("threads that race for room never share a byte") {
  const std::size_t capacity = kMiB + 3 * BufferPool::kGranule;
  const auto pool = *BufferPool::create(capacity);
  std::atomic<int> spoiled = 0;
  {
    std::vector<std::jthread> takers;
    for (unsigned taker = 1; taker <= 4; ++taker) {
      takers.emplace_back([&, taker] {
        std::mt19937 random(taker);
        const auto mark = static_cast<std::byte>(taker);
        for (int step = 0; step < 20000; ++step) {
          const auto buffer = pool->try_take(1 + random() % (600 * kKiB));
          if (!buffer) continue;
          for (std::size_t at = 0; at < buffer->size(); at += BufferPool::kGranule) buffer->data()[at] = mark;
          if (step % 16 == 0) std::this_thread::yield();
          for (std::size_t at = 0; at < buffer->size(); at += BufferPool::kGranule) {
            if (buffer->data()[at] != mark) ++spoiled;
          }
        }
      });
    }
  }
  CHECK(spoiled == 0);
  CHECK(pool->used() == 0);
  CHECK_FALSE(pool->try_take(capacity + 1).has_value());
  CHECK(pool->try_take(capacity).has_value());
}

TEST_CASE("a taker waits for room") {
  const auto pool = *BufferPool::create(kMiB);
  auto all = pool->try_take(kMiB);
  CHECK_FALSE(pool->take_within(1, std::chrono::milliseconds(1)).has_value());
  const std::jthread giver([&] { all.reset(); });
  CHECK(pool->take_within(1, std::chrono::minutes(1)).has_value());
}

}  // namespace
}  // namespace sw
