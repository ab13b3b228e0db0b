#pragma once

#include "daemon/vfs/file_ahead.h"
#include "daemon/vfs/handle_table.h"
#include "daemon/vfs/names.h"

namespace sw {

// Open files. Safe from any thread.
class Files {
 public:
  Files(Tree& tree, Filer& filer, HiddenFiles& hidden, Committer& committer, Space& space, WriteOnce& write_once,
        KernelCache& kernel, const Clock& clock, Reporter& reporter, ContentEditor::Tools data, Names& names,
        const handover::RestoredState& restored_state);
  ~Files();

  // Checks the file with the filer, unless it is for reading and consistency is relaxed. kStale asks the kernel to look
  // the name up again.
  Result<OpenedFile> open(NodeId id, OpenOptions opening);

  // As Vfs::create.
  Result<CreatedFile> create(const Name& name, const Creation& creation, OpenOptions opening, IfExists if_exists);
  Result<CreatedFile> create_unnamed(NodeId parent, const Creation& creation, OpenOptions opening);

  // Short only at the end of the file. Data that can't be had is an error; it is never zeros.
  Result<ReadReply> read(HandleId id, ByteRange range, ReadDestination destination = ReadDestination::kElsewhere);

  Result<std::size_t> write(HandleId id, std::uint64_t offset, Bytes bytes, WriteKind kind);

  // Stores and commits all that has been written to the file, through any handle. Once writes have been lost, this and
  // write() fail for every writable handle that was open then, for as long as it is.
  Status flush(HandleId id);

  // As flush(), and then the volume servers sync what the file has gained lately, whoever wrote it.
  Status sync(HandleId id);

  // What close does: a reader neither waits for others' writes nor takes their errors.
  Status flush_if_writable(HandleId id);

  // For a handle that is about to be read. Appends have no place until they are committed, so whoever follows the file
  // on this host would otherwise lose their own when another host's come first. A host that is alone commits nothing.
  Status commit_appends_of_others(HandleId id);

  Result<std::uint64_t> seek(HandleId id, std::uint64_t offset, SeekTarget sought);

  // The kernel is done with the handle, and won't say so again: the next daemon must not take it for open.
  void closing(HandleId id);

  // True if writes were lost by it.
  bool close(HandleId id);

  std::vector<std::shared_ptr<Node>> open_nodes(bool only_writable = false) const;

  // The transfers that have moved bytes since `then`, as far as those that have ended are remembered.
  std::vector<FileActivity> active_since(Instant then) const;

  // Once the frontend has stopped, one of these two deals with the transfers of the files that are still open. The
  // first leaves them to the next daemon.
  void save_transfers();
  void end_transfers(const Status& outcome);

 private:
  struct Handle;

  HandleId add(const std::shared_ptr<Handle>& handle, std::optional<HandleId> restored = std::nullopt);
  Result<CreatedFile> open_new(const Result<Attributes>& made, OpenOptions opening);
  Result<CreatedFile> open_existing(const Name& name, const Creation& creation, OpenOptions opening, bool truncate);
  Status check_at_open(Node& node);
  Status check_for_writing(Node& node);
  Status check_for_reading(Node& node, bool small_and_unread);
  void note_first_use(Handle& handle);
  void save(Handle& handle);
  Transfer& transfer_of(Handle& handle, telemetry::Action action);
  void end_transfers(Handle& handle, const Status& outcome);
  Result<std::size_t> write_to(Handle& handle, std::uint64_t offset, Bytes bytes, WriteKind kind);
  bool fill_pages(Handle& handle, const Node::View& view);
  Result<Node::View> view_of(Node& node, ByteRange range, ReadDestination destination = ReadDestination::kElsewhere);
  Result<Node::View> local_view_of(Node& node, ByteRange range,
                                   ReadDestination destination = ReadDestination::kElsewhere);
  Result<ReadReply> read_current(Handle& handle, ByteRange range, ReadDestination destination);
  Result<Node::View> view_to_read(Node& node, ByteRange range, ReadDestination destination);
  Status await_invalidations(const Node& node);
  Status check_kernel_attributes(Node& node, const Node::View& view);
  Status admit_short_read(Node& node, const KernelSize::ShortRead& read);
  Result<ReadReply> read_freed(Handle& handle, Node::View view, ByteRange range);
  Result<ReadReply> read_view(const Node::View& view, ByteRange range, bool whole_needles = false);
  Result<std::shared_ptr<FileWriter>> start_writing(Handle& handle);
  Status sync_version(const Handle& handle, FileReader& reader);
  Status finish_with(Handle& handle);
  static Status check_losses(Handle& handle);

  Tree& tree_;
  Filer& filer_;
  HiddenFiles& hidden_;
  Committer& committer_;
  Space& space_;
  WriteOnce& write_once_;
  KernelCache& kernel_;
  const Clock& clock_;
  Reporter& reporter_;
  const ContentEditor::Tools data_;
  Names& names_;
  handover::StateStore* const store_;
  FileAhead file_ahead_;
  HandleTable<Handle> handles_;
};

}  // namespace sw
