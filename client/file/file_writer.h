#pragma once

#include <atomic>
#include <condition_variable>
#include <map>
#include <memory>
#include <stop_token>
#include <vector>

#include "client/file/write_back.h"
#include "client/file/writes.h"
#include "common/base/interval_map.h"
#include "common/base/mutex.h"
#include "common/telemetry/counter.h"

namespace sw {

// The bytes written to one file since its last commit. They gather in memory, by windows of the chunk size, and are
// uploaded while the application goes on. Exactly the bytes that were written are stored, never their neighbours, so
// that a commit can't undo another client's write.
//
// No two writes, or a write and drain(), may run at the same time; the rest is safe from any thread.
class FileWriter {
 public:
  // Part of a read that these writes supply: copied bytes, or a place in a needle. With neither, its upload failed.
  struct Patch {
    ByteRange range;
    std::string bytes;
    std::optional<Chunk> chunk;
  };

  // Each upload that succeeds adds its bytes to `stored`, if there is one.
  FileWriter(WriteBack& shared, UploadTarget target, std::shared_ptr<telemetry::Counter> stored = nullptr);

  // Abandons the uploads that are still going.
  ~FileWriter();

  // Waits for memory. Fails once an upload has failed for good, with that upload's error. It returns how many
  // bytes it has taken, which is fewer than all only after an interrupt; kInterrupted means none.
  Result<std::size_t> write(std::uint64_t offset, Bytes bytes);

  // The same, for pages of a mapping. A byte that has been written here before keeps the base it had, or its lack of
  // one.
  Result<std::size_t> write_mapped(std::uint64_t offset, Bytes bytes, Bases bases);

  // Starts to upload the rest. True if that is little enough to be over in about a round trip.
  bool send_rest();
  bool sent_within(Duration timeout);

  // Uploads the rest and waits. Can be repeated.
  Result<Writes> drain();

  // What drain() has given, if nothing has been written since.
  Writes drained() const;
  bool has_bases() const;

  // Later patches cover earlier ones.
  std::vector<Patch> patches(ByteRange range) const;

  const FilerPath& path() const;  // as it was at the first write
  std::uint64_t end() const { return end_; }
  std::size_t chunk_count() const;

 private:
  friend class WriteBack;
  struct Page {
    Buffer buffer;
    std::size_t length = 0;  // the rest of the buffer is room to grow
  };
  struct Upload;

  // Shared with the senders.
  struct Uploads {
    UploadTarget target;
    std::shared_ptr<telemetry::Counter> stored;
    std::stop_source abandoned;
    Mutex mutex;
    std::condition_variable_any progress;
    std::size_t running SW_GUARDED_BY(mutex) = 0;
    std::optional<Error> failure SW_GUARDED_BY(mutex);

    Result<Chunk> store(WriteBack& shared, const Upload& upload) const;
    void complete(WriteBack& shared, Upload& upload, Result<Chunk> chunk) SW_REQUIRES(mutex);
  };

  std::uint64_t unsent_bytes() const { return unsent_bytes_; }
  bool send_fullest_window();

  Result<std::size_t> copy_in(std::uint64_t offset, Bytes bytes) SW_REQUIRES(uploads_->mutex);
  std::size_t write_in_place(std::uint64_t offset, Bytes bytes) SW_REQUIRES(uploads_->mutex);
  std::size_t new_page_size(std::uint64_t offset, std::size_t wanted) const SW_REQUIRES(uploads_->mutex);
  std::uint64_t limit_after(std::uint64_t offset) const SW_REQUIRES(uploads_->mutex);
  void count_new_bytes(ByteRange range) SW_REQUIRES(uploads_->mutex);
  std::vector<std::shared_ptr<Upload>> close_window(std::uint64_t window) SW_REQUIRES(uploads_->mutex);
  void send_window(std::uint64_t window) SW_REQUIRES(uploads_->mutex);
  void start(const std::shared_ptr<Upload>& upload) SW_REQUIRES(uploads_->mutex);
  void send_here() SW_REQUIRES(uploads_->mutex);

  WriteBack& shared_;
  const std::shared_ptr<Uploads> uploads_;

  // Unsent, by offset; none overlaps another or crosses a window.
  std::map<std::uint64_t, Page> pages_ SW_GUARDED_BY(uploads_->mutex);
  std::map<std::uint64_t, std::uint64_t> window_bytes_ SW_GUARDED_BY(uploads_->mutex);
  std::vector<std::shared_ptr<Upload>> sent_ SW_GUARDED_BY(uploads_->mutex);  // in order
  IntervalMap<const Upload*> sent_ranges_ SW_GUARDED_BY(uploads_->mutex);
  Bases bases_ SW_GUARDED_BY(uploads_->mutex);
  std::atomic<std::uint64_t> unsent_bytes_ = 0;
  std::atomic<std::uint64_t> end_ = 0;
};

}  // namespace sw
