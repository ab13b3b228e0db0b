#include "common/rdma/connection.h"

#include <doctest/doctest.h>

#include <future>
#include <random>

#include "tests/unit/rdma/fakes.h"

namespace sw {
namespace {

using fake::kBrief;
using fake::kForever;

struct ConnectionRig {
  std::unique_ptr<BufferPool> pool = *BufferPool::create(8 * kMiB);
  fake::Wire wire;
  std::optional<rdma::Connection> connection{std::make_unique<fake::QueuePair>(wire)};

  Buffer take(std::size_t size = 1000) { return pool->try_take(size).value(); }

  Status read(Buffer& buffer, std::uint64_t address, Duration timeout = kForever) {
    return connection->read({address, 7, buffer.size()}, buffer, timeout);
  }

  // Returns once its READ is posted.
  std::future<Status> start_read(Buffer& buffer, std::uint64_t address) {
    const std::size_t before = wire.posts;
    auto outcome = std::async(std::launch::async, [this, &buffer, address] { return read(buffer, address); });
    REQUIRE(wire.wait_for_posts(before + 1));
    return outcome;
  }
};

TEST_CASE_FIXTURE(ConnectionRig, "a long read is sliced") {
  Buffer buffer = take(2 * rdma::Connection::kMaxSliceLength + 1);
  CHECK(read(buffer, 12345));
  CHECK(fake::holds(buffer, 12345));
  CHECK(wire.posts == 3);
}

TEST_CASE_FIXTURE(ConnectionRig, "threads share a queue without passing the device's limits") {
  wire.depth = 3;
  wire.max_read = 700;
  std::atomic<int> right = 0;
  std::vector<std::jthread> threads;
  threads.reserve(8);
  for (unsigned seed = 0; seed < 8; ++seed) {
    threads.emplace_back([&, seed] {
      std::mt19937_64 random(seed);
      for (int round = 0; round < 100; ++round) {
        Buffer buffer = take(1 + random() % 5000);
        const std::uint64_t address = random() >> 2;
        if (read(buffer, address) && fake::holds(buffer, address)) ++right;
      }
    });
  }
  threads.clear();
  CHECK(right == 800);
  CHECK(wire.max_outstanding == 3);
}

TEST_CASE_FIXTURE(ConnectionRig, "another caller polls when the polling one has finished") {
  wire.automatic = false;
  Buffer first = take();
  Buffer second = take();
  auto one = start_read(first, 10);
  auto two = start_read(second, 20);
  wire.complete();
  CHECK(one.get());
  wire.complete();
  REQUIRE(two.wait_for(kForever / 2) == std::future_status::ready);
  CHECK(two.get());
  CHECK(fake::holds(second, 20));
}

TEST_CASE_FIXTURE(ConnectionRig, "only the READ that failed is at fault") {
  wire.automatic = false;
  Buffer first = take();
  Buffer second = take();
  auto culprit = start_read(first, 10);
  auto bystander = start_read(second, 20);
  wire.complete(Error{Errc::kDenied, "remote access error"});

  CHECK(culprit.get().failed_with(Errc::kDenied));
  CHECK(bystander.get().failed_with(Errc::kInterrupted));
  CHECK(connection->fault().value().message == "remote access error");
  CHECK(wire.is_shut);
  CHECK(first.pooled());
  CHECK(second.pooled());
  CHECK(read(first, 10).failed_with(Errc::kInterrupted));
  CHECK(wire.posts == 2);
}

TEST_CASE_FIXTURE(ConnectionRig,
                  "a buffer that a late READ can still fill stays out of the pool until the queue pair is gone") {
  wire.automatic = false;
  wire.flushes = false;
  Buffer buffer = take();
  const std::byte* const place = buffer.data();
  CHECK(read(buffer, 10, kBrief).failed_with(Errc::kTimedOut));
  CHECK(wire.is_shut);
  CHECK(buffer.size() == 0);
  CHECK(take().data() != place);

  wire.complete();
  wire.on_destroy = [&] { CHECK(pool->used() == BufferPool::kGranule); };
  connection.reset();
  CHECK(wire.destroyed);
  CHECK(pool->used() == 0);
}

TEST_CASE_FIXTURE(ConnectionRig, "a quarantined buffer returns once its completion is polled") {
  wire.automatic = false;
  Buffer unhurried = take();
  Buffer fail_fast = take();
  auto bystander = start_read(unhurried, 10);
  CHECK(read(fail_fast, 20, kBrief).failed_with(Errc::kTimedOut));
  CHECK(bystander.get().failed_with(Errc::kInterrupted));
  CHECK(pool->used() == BufferPool::kGranule);
}

TEST_CASE_FIXTURE(ConnectionRig, "a link that only trickles does not hold a read for ever") {
  wire.automatic = false;
  wire.flushes = false;
  wire.max_read = 1;
  Buffer buffer = take(kMiB);
  const std::jthread trickle([&](const std::stop_token& stop) {
    for (std::size_t done = 0; !stop.stop_requested(); std::this_thread::sleep_for(kBrief / 5)) {
      if (done == wire.posts) continue;
      wire.complete();
      ++done;
    }
  });
  CHECK_FALSE(read(buffer, 10, kBrief));
}

TEST_CASE_FIXTURE(ConnectionRig, "a full queue is no fault") {
  wire.automatic = false;
  wire.depth = 1;
  Buffer first = take();
  Buffer second = take();
  auto running = start_read(first, 10);
  CHECK(read(second, 20, kBrief).failed_with(Errc::kBusy));
  CHECK(second.pooled());
  wire.complete();
  CHECK(running.get());
  CHECK_FALSE(connection->fault());
}

TEST_CASE_FIXTURE(ConnectionRig, "a disconnect ends a READ before its timeout") {
  wire.automatic = false;
  Buffer buffer = take();
  auto running = start_read(buffer, 10);
  wire.disconnect();
  CHECK(running.get().failed_with(Errc::kInterrupted));
  CHECK(connection->fault().value().code == Errc::kUnavailable);
  CHECK(buffer.pooled());
}

TEST_CASE_FIXTURE(ConnectionRig, "a READ that can't be posted breaks the connection") {
  wire.refuses_posts = true;
  Buffer buffer = take();
  CHECK(read(buffer, 10).failed_with(Errc::kIo));
  CHECK(wire.is_shut);
  CHECK(buffer.pooled());
}

TEST_CASE_FIXTURE(ConnectionRig, "a READ never passes the end of its buffer") {
  Buffer buffer = take();
  CHECK(connection->read({10, 7, buffer.size() + 1}, buffer, kForever).failed_with(Errc::kInvalid));
  CHECK(wire.posts == 0);
}

}  // namespace
}  // namespace sw
