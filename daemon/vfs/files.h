#pragma once

#include "daemon/vfs/handle_table.h"
#include "daemon/vfs/tree.h"

namespace sw {

// Open files. Safe from any thread.
class Files {
 public:
  struct Opened {
    HandleId handle{};
    bool keep_pages = false;  // what the kernel has cached of the file is still right
  };

  Files(Tree& tree, Filer& filer, Transport& transport, ChunkCache& cache, KernelCache& kernel);
  ~Files();

  // Checks the file with the filer. kStale asks the kernel to look the name up again, and then to repeat the call.
  Result<Opened> open(NodeId id);

  // Short only at the end of the file. Data that can't be had is an error, and is logged; it is never zeros.
  Result<ReadReply> read(HandleId id, ByteRange range);

  void close(HandleId id);

 private:
  struct Handle;

  Result<Node::View> view_of(Node& node);
  Result<Node::View> local_view_of(Node& node);
  Result<ReadReply> read_current(Handle& handle, ByteRange range);

  Tree& tree_;
  Filer& filer_;
  Transport& transport_;
  ChunkCache& cache_;
  KernelCache& kernel_;
  HandleTable<Handle> handles_;
};

}  // namespace sw
