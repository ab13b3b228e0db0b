#pragma once

#include "daemon/vfs/directories.h"
#include "daemon/vfs/files.h"
#include "daemon/vfs/tree.h"

namespace sw {

// The file system, as a frontend sees it. Everything given to it must outlive it.
struct Vfs {
  Vfs(Filer& source, Transport& transport, ChunkCache& cache, const Metadata& root, KernelCache& kernel,
      const Clock& clock)
      : filer(source),
        tree(source, root, kernel, clock),
        directories(tree, source, clock),
        files(tree, source, transport, cache, kernel) {}

  Filer& filer;
  Tree tree;
  Directories directories;
  Files files;
};

}  // namespace sw
