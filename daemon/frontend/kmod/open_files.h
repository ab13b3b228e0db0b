#pragma once

#include "common/base/lru_list.h"
#include "common/base/mutex.h"
#include "common/base/periodic.h"
#include "daemon/frontend/kmod/dirty_marks.h"
#include "daemon/frontend/kmod/paths.h"
#include "daemon/vfs/vfs.h"

namespace sw::kmod {

// Stands in for the opens and closes that the module does not send. A file counts as open for reading from a read until
// it has been idle for a while, and as open for writing from a write until a writable descriptor is released. Safe from
// any thread.
class OpenFiles {
 public:
  OpenFiles(Vfs& vfs, DirtyMarks& marks, Pusher& pusher);
  ~OpenFiles();

  // kStale where it shows that the module would pad the file with zeros, or continue another file with these bytes.
  Result<ReadReply> read(const Paths::Suspects& suspects, ByteRange range);

  Status write(const Paths::Suspects& suspects, std::string_view path, std::uint64_t offset, Bytes bytes);
  Status flush(const Paths::Suspects& suspects, std::string_view path);
  void release(const Paths::Suspects& suspects, std::string_view path);

  // Takes over the handle of a file that has just been made.
  void created(const InodePtr& inode, std::string_view path, HandleId handle);

  // Before an unlink: somebody may have it open without having read yet.
  Status keep(const InodePtr& inode);

  // Its name is going to something else, so no read can reach it any more.
  void stop_reading(const InodePtr& inode);

  // Commits and closes everything, once no other thread calls. Fails if writes were lost.
  Status close_all() SW_NO_THREAD_SAFETY_ANALYSIS;

 private:
  class Handle;
  struct File;
  using FilePtr = std::shared_ptr<File>;

  FilePtr use(const InodePtr& inode);
  std::vector<FilePtr> writers_among(const Paths::Suspects& suspects, std::string_view path) const;
  Result<std::shared_ptr<Handle>> open(const InodePtr& inode, bool writable);
  Result<std::shared_ptr<Handle>> reader(const InodePtr& inode);
  void unmark(File& file);
  bool unmark_if_stored(File& file);
  Status flush(File& file);
  void end_writing(File& file);
  void tidy();

  Vfs& vfs_;
  DirtyMarks& marks_;
  Pusher& pusher_;

  mutable Mutex mutex_;
  std::map<NodeId, FilePtr> files_ SW_GUARDED_BY(mutex_);
  LruList<File*> readers_ SW_GUARDED_BY(mutex_);

  std::optional<Periodic> timer_;
};

}  // namespace sw::kmod
