#include "client/chunks/disk_cache/ledger.h"

#include <endian.h>
#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <cerrno>

#include "common/base/interrupt.h"
#include "common/base/small_file.h"
#include "common/seaweed/checksum.h"

namespace sw::disk_cache {
namespace {

using namespace std::chrono_literals;

constexpr const char* kFileName = "ledger";
constexpr int kOpenFlags = O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
constexpr Duration kLockTimeout = 5s;

// By polling, since nothing could end a wait for a process that is stopped.
Status lock(int directory) {
  for (Duration waited{}; ::flock(directory, LOCK_EX | LOCK_NB) != 0;) {
    if (errno != EWOULDBLOCK) return system_error("cannot lock the directory", errno);
    if (waited > kLockTimeout) return Error{Errc::kBusy, "another daemon keeps the directory locked"};
    const Duration pause = 100us + waited / 8;
    SW_TRY(interruptible_sleep(pause));
    waited += pause;
  }
  return {};
}

std::array<char, 40> read_boot_id() {
  std::array<char, 40> id{};
  if (const auto text = read_small_file("/proc/sys/kernel/random/boot_id")) text->copy(id.data(), 36);
  return id;
}

}  // namespace

std::uint32_t Ledger::Page::checksum() const {
  return htole32(crc32c(std::as_bytes(std::span(this, 1)).subspan(sizeof crc)));
}

Result<Ledger> Ledger::open(UniqueFd directory) {
  static const auto this_boot = read_boot_id();
  SW_TRY(lock(directory.get()));
  Ledger ledger(std::move(directory));
  Page& page = ledger.page_;
  const UniqueFd file(::openat(ledger.directory(), kFileName, O_RDONLY | kOpenFlags));
  if (!file && errno != ENOENT) return system_error("cannot open the ledger", errno);
  if (::read(file.get(), &page, sizeof page) != sizeof page || page.crc != page.checksum() ||
      page.boot_id != this_boot) {
    page = {.boot_id = this_boot};
  }
  return ledger;
}

std::size_t Ledger::shards_counted() const {
  return le32toh(page_.shards_counted);
}

std::uint64_t Ledger::total() const {
  std::uint64_t sum = 0;
  for (const std::uint64_t bytes : page_.bytes) sum += le64toh(bytes);
  return sum;
}

void Ledger::set(std::size_t shard, std::uint64_t bytes) {
  page_.bytes[shard] = htole64(bytes);
  if (shard == shards_counted()) page_.shards_counted = htole32(shard + 1);
}

void Ledger::charge(std::size_t shard, std::uint64_t bytes) {
  page_.bytes[shard] = htole64(le64toh(page_.bytes[shard]) + bytes);
}

void Ledger::refund(std::size_t shard, std::uint64_t bytes) {
  const std::uint64_t held = le64toh(page_.bytes[shard]);
  page_.bytes[shard] = htole64(held - std::min(held, bytes));
}

Status Ledger::save() {
  page_.crc = page_.checksum();
  const UniqueFd file(::openat(directory(), kFileName, O_WRONLY | O_CREAT | kOpenFlags, 0600));
  const ssize_t count = file ? ::write(file.get(), &page_, sizeof page_) : -1;
  if (count != sizeof page_) return system_error("cannot write the ledger", count < 0 ? errno : ENOSPC);
  return {};
}

}  // namespace sw::disk_cache
