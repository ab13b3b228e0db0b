#pragma once

#include <atomic>
#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "common/base/interval_map.h"
#include "common/counters/counter.h"
#include "daemon/data/write_back.h"
#include "daemon/data/writes.h"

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
  FileWriter(WriteBack& shared, UploadTarget target, std::shared_ptr<ops::Counter> stored = nullptr);

  // Abandons the uploads that are still going.
  ~FileWriter();

  // Waits for memory. Fails once an upload has failed for good, with that upload's error.
  Status write(std::uint64_t offset, Bytes bytes);

  // The same, for pages of a mapping. A byte that has been written here before keeps the base it had, or its lack of
  // one.
  Status write_mapped(std::uint64_t offset, Bytes bytes, Bases bases);

  // Starts to upload the rest. True if that is little enough to be over in about a round trip.
  bool send_rest();
  bool sent_within(Duration patience);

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
  struct Uploads;

  std::uint64_t unsent_bytes() const { return unsent_bytes_; }
  bool send_fullest_window();

  // These need the mutex.
  Status copy_in(std::unique_lock<std::mutex>& lock, std::uint64_t offset, Bytes bytes);
  std::size_t write_in_place(std::uint64_t offset, Bytes bytes);
  std::size_t new_page_size(std::uint64_t offset, std::size_t wanted) const;
  std::uint64_t limit_after(std::uint64_t offset) const;
  void count_new_bytes(ByteRange range);
  std::vector<std::shared_ptr<Upload>> close_window(std::uint64_t window);
  void send_window(std::uint64_t window);
  void start(const std::shared_ptr<Upload>& upload);
  void send_here(std::unique_lock<std::mutex>& lock);

  WriteBack& shared_;
  const std::shared_ptr<Uploads> uploads_;  // shared with the senders; its mutex guards what follows

  std::map<std::uint64_t, Page> pages_;  // unsent, by offset; none overlaps another or crosses a window
  std::map<std::uint64_t, std::uint64_t> window_bytes_;
  std::vector<std::shared_ptr<Upload>> sent_;  // in order
  IntervalMap<const Upload*> sent_ranges_;
  Bases bases_;
  std::atomic<std::uint64_t> unsent_bytes_ = 0;
  std::atomic<std::uint64_t> end_ = 0;
};

}  // namespace sw
