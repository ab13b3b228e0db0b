#include "exporter/test_file.h"

#include <sys/mman.h>

#include <cerrno>

#include "common/base/buffer_pool.h"
#include "common/seaweed/checksum.h"
#include "common/seaweed/test_needle.h"
#include "exporter/refusal.h"

namespace sw::exporter {
namespace {

Result<TestFile> make() {
  const Buffer bytes = Buffer::on_heap(kTestNeedleBytes);
  fill_as_test_needle(bytes.bytes());
  const UniqueFd memory(::memfd_create("test-needle", MFD_CLOEXEC));
  if (!memory || std::cmp_not_equal(::write(memory.get(), bytes.data(), bytes.size()), bytes.size())) {
    return system_error("busy: no test needle", errno, refusal::kBusy);
  }
  SW_ASSIGN(ReadOnlyFile file, ReadOnlyFile::open(path_through(memory.get())));
  return TestFile{std::move(file),
                  {.id = kTestNeedle.needle, .length = kTestNeedleBytes, .crc = crc32c(bytes.bytes())}};
}

}  // namespace

const Result<TestFile>& TestFile::get() {
  static const Result<TestFile> only = make();
  return only;
}

}  // namespace sw::exporter
