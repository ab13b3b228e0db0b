#pragma once

#include "daemon/vfs/attribute_editor.h"
#include "daemon/vfs/coherence.h"
#include "daemon/vfs/directories.h"
#include "daemon/vfs/files.h"
#include "daemon/vfs/locks/locks.h"
#include "daemon/vfs/name_ahead.h"
#include "daemon/vfs/names.h"

namespace sw {

// The file system, as a frontend sees it. Everything given to it must outlive it.
struct Vfs : Services {
  Vfs(const VfsOptions& chosen, Filer& source, const Entry& root, ContentEditor::Tools tools, KernelCache& cache,
      Reporter& reports, const handover::Heritage& heritage)
      : Services(chosen, source, root, tools, cache, reports, heritage),
        directories(tree, hidden, filer, clock, heritage),
        name_ahead(tree, directories, clock),
        names(*this),
        files(*this, names, heritage),
        attributes(*this),
        coherence(*this, files),
        locks(options.distributed_locks ? std::make_unique<Locks>(*this, heritage) : nullptr) {}

  // Once the frontend has stopped. Fails if writes were lost.
  Status finish() {
    Status flushed = committer.flush_all();
    if (locks) locks->release_all();
    hidden.release_all();
    return flushed;
  }

  // In its place, if another daemon will go on from what is saved. Lost writes are then reported to their writers.
  void leave() {
    static_cast<void>(committer.flush_all());
    tree.nodes().save_with_pages();
    files.save_transfers();
  }

  Directories directories;
  NameAhead name_ahead;
  Names names;
  Files files;
  AttributeEditor attributes;
  Coherence coherence;
  const std::unique_ptr<Locks> locks;  // null if the kernel keeps them
};

}  // namespace sw
