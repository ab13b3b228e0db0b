// The part of Files that reads.
#include <algorithm>

#include "common/base/interrupt.h"
#include "common/base/log.h"
#include "common/telemetry/moved.h"
#include "daemon/vfs/file_handle.h"

namespace sw {
namespace {

// A file that keeps being rewritten under a read.
constexpr int kMaxVersionsPerRead = 8;

}  // namespace

Result<ReadReply> Files::read(HandleId id, ByteRange range, ReadDestination destination) {
  SW_ASSIGN(const auto handle, handles_.find(id));
  note_first_use(*handle);
  Transfer& transfer = transfer_of(*handle, telemetry::Action::kRead);
  const telemetry::MovedScope moved;
  auto reply = read_current(*handle, range, destination);
  transfer.credit(moved.total());
  if (reply) {
    transfer.succeeded({range.offset, reply->size()}, clock_.now());
  } else {
    transfer.failed(range.offset, handle->as_recorded(reply.error()));
  }
  if (reply || reply.failed_with(Errc::kInterrupted) || reply.failed_with(Errc::kStale)) return reply;

  const auto location = tree_.nodes().location(handle->node->id());
  const Errc code = reply.failed_with(Errc::kDenied) ? Errc::kDenied : Errc::kIo;
  return fail(code, "cannot read {} at offset {}: {}", location ? location->path.str() : "a removed file", range.offset,
              reply.error().message);
}

Result<ReadReply> Files::read_current(Handle& handle, ByteRange range, ReadDestination destination) {
  Node& node = *handle.node;
  const Instant arrived_at = clock_.now();
  const bool into_pages = destination == ReadDestination::kPageCache;
  for (int version = 0; version < kMaxVersionsPerRead; ++version) {
    SW_ASSIGN(const auto view, view_to_read(node, range, destination));
    // The kernel fills a short read with zeros, and may hand those out if it takes the file to be longer.
    const bool is_short = range.end() > view.size;
    if (!into_pages && is_short && view.kernel_size > view.size && view.epoch != handle.opened_in) break;

    auto reply = read_view(view, range.intersect({0, view.size}));
    if (reply && into_pages && is_short && view.largest_kernel_size > view.size) {
      SW_TRY(admit_short_read(node, {handle.id, handle.opened_at, arrived_at, range, view.size}));
    }
    if (!reply.failed_with(Errc::kNotFound) && !reply.failed_with(Errc::kCorrupt)) return reply;

    // The needle may have been freed because the file has changed.
    SW_TRY(tree_.revalidate(node));
    SW_ASSIGN(const auto later, view_of(node, {}));
    if (later.reader != view.reader) continue;
    const bool freed_by_upload = reply.failed_with(Errc::kNotFound) && !node.metadata()->hard_link_id.empty();
    return freed_by_upload ? read_freed(handle, view, range.intersect({0, view.size})) : std::move(reply);
  }
  return fail(Errc::kStale, "another client changed the file during the read");
}

Result<Node::View> Files::view_to_read(Node& node, ByteRange range, ReadDestination destination) {
  if (auto view = local_view_of(node, range, destination); !view || !view->appends_displaced) return view;
  SW_ASSIGN(const auto lock, committer_.lock_between_appends(node));
  // Any other failure stays with the node, for its writers.
  if (const Status flushed = committer_.flush(node); flushed.failed_with(Errc::kInterrupted)) return flushed.error();
  return local_view_of(node, range, destination);
}

Status Files::commit_appends_of_others(HandleId id) {
  SW_ASSIGN(const auto handle, handles_.find(id));
  if (handle->has_appended || !handle->node->has_contended_appends()) return {};
  SW_ASSIGN(const auto lock, committer_.lock_between_appends(*handle->node));
  Status flushed = committer_.flush(*handle->node);
  return flushed.failed_with(Errc::kInterrupted) ? flushed : Status();
}

Status Files::admit_short_read(Node& node, const KernelSize::ShortRead& read) {
  if (node.admit(read, clock_.now())) return {};
  SW_TRY(await_invalidations(node));
  return fail(Errc::kStale, "another client has shortened the file during the read");
}

// An upload over one name of a hard-linked file makes the filer free the needles of all. They stay in their volumes
// until those are vacuumed, and the filer itself goes on serving them.
Result<ReadReply> Files::read_freed(Handle& handle, Node::View view, ByteRange range) {
  Content content = view.reader->content();
  for (Chunk& chunk : content.chunks) chunk.even_if_freed = true;
  view.reader = std::make_shared<FileReader>(std::move(content), data_.fetcher, data_.cache);
  SW_ASSIGN(ReadReply reply, read_view(view, range, true));
  reply.flatten();  // the reader goes with the view
  if (!handle.warned_of_freed_data.exchange(true)) {
    log::warning(
        "the filer has freed the data of {}, as it does when another of its hard links is uploaded over; "
        "replace it with a copy before its volumes are vacuumed",
        transfer_of(handle, telemetry::Action::kRead).path());
  }
  return reply;
}

Result<ReadReply> Files::read_view(const Node::View& view, ByteRange range, bool whole_needles) {
  ReadReply reply;
  const auto read_committed = [&](ByteRange part) -> Status {
    // Past the committed size, a manifest that another client has truncated can still list members.
    const ByteRange stored = part.intersect({0, view.reader->content().size});
    if (!stored.empty())
      SW_TRY(whole_needles ? view.reader->read_checked(stored, reply) : view.reader->read(stored, reply));
    reply.append_zeros(part.length - stored.length);
    return {};
  };
  if (view.patches.empty()) {
    SW_TRY(read_committed(range));
    return reply;
  }
  IntervalMap<const FileWriter::Patch*> top;
  for (const FileWriter::Patch& patch : view.patches) top.assign(patch.range, &patch);
  std::vector<decltype(top)::Piece> pieces;
  top.for_each(range, [&](const auto& piece) { return pieces.push_back(piece), true; });

  std::uint64_t at = range.offset;
  for (const auto& [part, patch, skip] : pieces) {
    SW_TRY(read_committed(ByteRange::between(at, part.offset)));
    if (patch->chunk) {
      FileReader uploaded(Content{.chunks = {*patch->chunk}}, data_.fetcher, data_.cache);
      SW_TRY(uploaded.read(part, reply));
    } else if (patch->bytes.empty()) {
      return fail(Errc::kIo, "what was written there could not be stored");
    } else {
      reply.append(as_bytes(patch->bytes).subspan(skip, part.length), nullptr);
    }
    at = part.end();
  }
  SW_TRY(read_committed(ByteRange::between(at, range.end())));
  reply.flatten();  // the patches go with the view
  return reply;
}

Result<std::uint64_t> Files::seek(HandleId id, std::uint64_t offset, SeekTarget sought) {
  SW_ASSIGN(const auto handle, handles_.find(id));
  Node& node = *handle->node;
  SW_ASSIGN(const auto lock, lock_interruptibly(node.write_mutex()));
  SW_TRY(committer_.flush(node));
  SW_ASSIGN(const auto view, local_view_of(node, {}));
  SW_ASSIGN(const auto map, view.reader->chunk_map());
  const Error past_the_end{Errc::kNoSuchOffset, "nothing follows"};
  if (offset >= view.size) return past_the_end;

  const std::uint64_t inline_end = view.reader->content().inline_bytes.size();
  if (sought == SeekTarget::kData && offset < inline_end) return offset;
  for (std::uint64_t at = std::max(offset, inline_end);;) {
    const auto next = map->extents(ByteRange::between(at, view.size), 1);
    if (sought == SeekTarget::kData) return next.empty() ? Result<std::uint64_t>(past_the_end) : next[0].range.offset;
    if (next.empty() || next[0].range.offset > at) return at;
    at = next[0].range.end();
  }
}

Result<Node::View> Files::view_of(Node& node, ByteRange range, ReadDestination destination) {
  while (true) {
    if (auto view = node.view(range, data_.fetcher, data_.cache, clock_.now(), destination)) return *std::move(view);
    SW_TRY(tree_.revalidate(node));
  }
}

Result<Node::View> Files::local_view_of(Node& node, ByteRange range, ReadDestination destination) {
  SW_ASSIGN(auto view, view_of(node, range, destination));
  if (!view.reader->content().remote_only) return view;
  SW_ASSIGN(const auto location, tree_.nodes().location(node.id()));
  SW_TRY(filer_.fetch_remote(location.path));
  SW_TRY(tree_.revalidate(node));
  return view_of(node, range, destination);
}

}  // namespace sw
