#include "common/base/mapping.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <vector>

namespace sw {
namespace {

std::uint64_t page_size() {
  static const auto size = static_cast<std::uint64_t>(::sysconf(_SC_PAGESIZE));
  return size;
}

}  // namespace

std::uint64_t size_in_pages(ByteRange range) {
  return (range.offset % page_size() + range.length + page_size() - 1) / page_size() * page_size();
}

Result<Mapping> Mapping::of_file(int fd, ByteRange range) {
  const std::uint64_t lead = range.offset % page_size();
  const std::uint64_t size = size_in_pages(range);
  void* start = ::mmap(nullptr, size, PROT_READ, MAP_SHARED, fd, static_cast<off_t>(range.offset - lead));
  if (start == MAP_FAILED) return system_error("mmap", errno);
  const MutableBytes pages(static_cast<std::byte*>(start), size);
  return Mapping(pages, pages.subspan(lead, range.length), false);
}

Result<Mapping> Mapping::anonymous(std::uint64_t length) {
  const std::uint64_t size = size_in_pages({0, length});
  void* start = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return system_error("mmap", errno);
  const MutableBytes pages(static_cast<std::byte*>(start), size);
  return Mapping(pages, pages.first(length), true);
}

Mapping::~Mapping() {
  if (!pages_.empty()) ::munmap(pages_.data(), pages_.size());
}

void Mapping::populate(ByteRange part) const {
  const std::uint64_t offset = static_cast<std::uint64_t>(bytes_.data() - pages_.data()) + part.offset;
  ::madvise(pages_.data() + offset / page_size() * page_size(), size_in_pages({offset, part.length}),
            writable_ ? MADV_POPULATE_WRITE : MADV_POPULATE_READ);
}

void Mapping::discard() const {
  ::madvise(pages_.data(), pages_.size(), MADV_DONTNEED);
}

bool Mapping::resident() const {
  std::vector<unsigned char> states(pages_.size() / page_size());
  return ::mincore(pages_.data(), pages_.size(), states.data()) == 0 &&
         std::ranges::all_of(states, [](unsigned char state) { return (state & 1) != 0; });
}

}  // namespace sw
