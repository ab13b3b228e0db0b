#include "client/file/write_back.h"

#include <algorithm>

#include "client/file/file_writer.h"
#include "common/base/interrupt.h"

namespace sw {

namespace {
constexpr std::size_t kSenders = 8;
}  // namespace

WriteBack::WriteBack(Uploader& uploader, BufferPool& pool, std::uint64_t chunk_size)
    : uploader_(uploader), pool_(pool), chunk_size_(chunk_size), senders_("upload", kSenders) {}

Result<Buffer> WriteBack::take(std::size_t size) {
  std::optional<Buffer> buffer = pool_.try_take(size);
  while (!buffer) {
    if (current_interrupt().stop_requested()) return interrupted_error();
    relieve();
    const telemetry::Waiting waiting(uploader_.stats(), telemetry::Wait::kBuffers);
    buffer = pool_.take_within(size, std::chrono::milliseconds(10));
  }
  return *std::move(buffer);
}

void WriteBack::relieve() {
  const MutexLock lock(mutex_);
  // Enough to keep the senders busy; what stays may yet grow into larger chunks.
  while (!writers_.empty() && sending_bytes_ < pool_.capacity() / 8) {
    if (!(*std::ranges::max_element(writers_, {}, &FileWriter::unsent_bytes))->send_fullest_window()) return;
  }
}

}  // namespace sw
