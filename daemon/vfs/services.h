#pragma once

#include "daemon/vfs/committer.h"
#include "daemon/vfs/hidden_files.h"
#include "daemon/vfs/space.h"

namespace sw {

// What the file system's operations are built from. Everything given to it must outlive it.
struct Services {
  Services(const VfsOptions& chosen, Filer& source, const Entry& root, ContentEditor::Tools tools, KernelCache& cache,
           Reporter& reports, const handover::Heritage& heritage)
      : options(chosen),
        filer(source),
        data(tools),
        kernel(cache),
        reporter(reports),
        clock(tools.clock),
        transactions(filer, options.distributed_locks, options.retry_time, clock),
        tree(filer, transactions, options, root, kernel, clock, heritage),
        space(filer, options.quota),
        write_once(filer, data),
        moves(filer, transactions, options.retry_time, clock, heritage),
        hidden(tree, filer, transactions, moves, options, clock, heritage),
        committer(tree, filer, transactions, lock_fences, moves, write_once, data, reporter, options) {}

  Timestamp now() const { return Timestamp::of(clock.wall_time()); }

  const VfsOptions& options;
  Filer& filer;
  const ContentEditor::Tools data;
  KernelCache& kernel;
  Reporter& reporter;
  const Clock& clock;

  TransactionManager transactions;
  Tree tree;
  LockFences lock_fences;
  Space space;
  WriteOnce write_once;
  Moves moves;
  HiddenFiles hidden;
  Committer committer;
};

}  // namespace sw
