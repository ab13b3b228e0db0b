// Linked into the daemon and the exporter, where it stands in front of the C library's allocator. An allocation that
// the system refuses, as under `ulimit -v` or strict overcommit, waits until there is memory. A handler for `new` would
// not do, since gRPC aborts when its own malloc fails.
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <string_view>
#include <thread>
#include <tuple>

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): glibc's names
extern "C" {
void* __libc_malloc(std::size_t size);
void* __libc_calloc(std::size_t count, std::size_t size);
void* __libc_realloc(void* block, std::size_t size);
void* __libc_memalign(std::size_t alignment, std::size_t size);
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace {

using namespace std::chrono_literals;

// Nothing that we need is larger, so waiting for it would only hide a mistake.
constexpr std::size_t kMaxAwaitedBytes = std::size_t{1} << 30;

// Not by the logger, which allocates.
void warn_of_shortage() {
  constexpr std::string_view kWarning =
      "warning: cannot allocate memory, so work waits; raise the limit on address space, or lower --memory-budget\n";
  static constinit std::atomic<std::chrono::steady_clock::rep> next_minute = 0;
  const auto minute = std::chrono::steady_clock::now().time_since_epoch() / 1min;
  if (next_minute.exchange(minute + 1) <= minute)
    std::ignore = ::write(STDERR_FILENO, kWarning.data(), kWarning.size());
}

template <typename Allocate>
void* allocate_or_wait(std::size_t size, Allocate allocate) {
  while (true) {
    void* const block = allocate();
    if (block != nullptr || size == 0 || size > kMaxAwaitedBytes || errno != ENOMEM) [[likely]] {
      return block;
    }
    warn_of_shortage();
    std::this_thread::sleep_for(10ms);
  }
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's are reserved
extern "C" {

void* malloc(std::size_t size) noexcept {
  return allocate_or_wait(size, [=] { return __libc_malloc(size); });
}

void* calloc(std::size_t count, std::size_t size) noexcept {
  std::size_t total = 0;
  if (__builtin_mul_overflow(count, size, &total)) total = SIZE_MAX;
  return allocate_or_wait(total, [=] { return __libc_calloc(count, size); });
}

void* realloc(void* block, std::size_t size) noexcept {
  return allocate_or_wait(size, [=] { return __libc_realloc(block, size); });
}

// What `new` calls for a type with a large alignment.
void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
  return allocate_or_wait(size, [=] { return __libc_memalign(alignment, size); });
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
