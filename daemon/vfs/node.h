#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "daemon/data/file_reader.h"
#include "daemon/vfs/types.h"

namespace sw {

// What we know of one file or folder. Safe from any thread; no call waits for the cluster.
class Node {
 public:
  // Counts the changes to a file's bytes that did not go through this mount.
  enum class Epoch : std::uint64_t {};

  // An open file as it is now.
  struct View {
    std::shared_ptr<FileReader> reader;
    std::uint64_t size = 0;
    Epoch epoch{};
    bool kernel_thinks_longer = false;  // it has shrunk since the kernel was last given its size
    bool kernel_pages_current = true;
  };

  // `asked_at` is when the question that brought `entry` was put to the filer.
  Node(NodeId id, std::uint64_t inode, const Entry& entry, Instant asked_at);

  NodeId id() const { return id_; }
  std::uint64_t inode() const { return inode_; }
  FileKind kind() const { return kind_; }

  // Whether an entry found under this node's name is still the same object.
  bool is(const Metadata& found) const;

  // Takes the filer's word, unless something newer is known. True if an open file's bytes have changed.
  bool accept(const Entry& entry, Instant asked_at);

  bool fresh(Instant now) const;
  std::shared_ptr<const Metadata> metadata() const;

  // For a reply to the kernel, which is taken to know this size from now on.
  Attributes report(Instant now);

  // A file's chunk list is kept only while it is open, from the next accept() on.
  void add_opener();
  void remove_opener();
  bool is_open() const;

  // Nothing if the chunk list is not at hand.
  std::optional<View> view(Transport& transport, ChunkCache& cache);

  void kernel_dropped_pages(Epoch epoch);

  // Whether to make the kernel look the file up again before it opens it. Never true twice running: the kernel repeats
  // an open only once.
  bool kernel_needs_size();

 private:
  void take(const Entry& entry);

  const NodeId id_;
  const std::uint64_t inode_;
  const FileKind kind_;

  mutable std::mutex mutex_;
  std::shared_ptr<const Metadata> metadata_;
  Instant known_at_;
  std::uint64_t size_ = 0;
  std::uint64_t stored_bytes_ = 0;
  std::uint64_t fingerprint_ = 0;
  std::uint64_t reported_size_ = 0;
  Epoch epoch_{};
  Epoch kernel_epoch_{};
  bool open_refused_ = false;
  std::uint32_t openers_ = 0;
  std::unique_ptr<Content> content_;  // until it moves into the reader
  std::shared_ptr<FileReader> reader_;
};

// What stat shows as the inode number: the stored one, else one derived from the entry's place.
std::uint64_t inode_number(const Entry& entry, std::uint64_t parent_inode);

}  // namespace sw
