#include "daemon/vfs/files.h"

namespace sw {
namespace {

// A file that keeps being rewritten under a read.
constexpr int kMostVersionsPerRead = 8;

}  // namespace

struct Files::Handle {
  explicit Handle(std::shared_ptr<Node> opened) : node(std::move(opened)) { node->add_opener(); }
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() { node->remove_opener(); }

  const std::shared_ptr<Node> node;
  Node::Epoch opened_in{};
};

Files::Files(Tree& tree, Filer& filer, Transport& transport, ChunkCache& cache, KernelCache& kernel)
    : tree_(tree), filer_(filer), transport_(transport), cache_(cache), kernel_(kernel) {}

Files::~Files() = default;

Result<Files::Opened> Files::open(NodeId id) {
  SW_ASSIGN(const auto node, tree_.nodes().node(id));
  auto handle = std::make_shared<Handle>(node);
  SW_TRY(tree_.refresh(*node));
  if (node->kernel_needs_size()) return fail(Errc::kStale, "the file has shrunk");
  SW_ASSIGN(const auto view, view_of(*node));
  if (!view.kernel_pages_current) kernel_.drop_attributes(id);
  handle->opened_in = view.epoch;
  return Opened{handles_.add(std::move(handle)), view.kernel_pages_current};
}

Result<ReadReply> Files::read(HandleId id, ByteRange range) {
  SW_ASSIGN(const auto handle, handles_.find(id));
  // Only now is it certain that the kernel has acted on the reply to open.
  handle->node->kernel_dropped_pages(handle->opened_in);
  auto reply = read_current(*handle, range);
  if (reply || reply.failed_with(Errc::kInterrupted) || reply.failed_with(Errc::kStale)) return reply;

  const auto place = tree_.nodes().place(handle->node->id());
  const Errc code = reply.failed_with(Errc::kDenied) ? Errc::kDenied : Errc::kIo;
  return fail(code, "cannot read {} at offset {}: {}", place ? place->path.str() : "a removed file", range.offset,
              reply.error().message);
}

void Files::close(HandleId id) {
  if (const auto handle = handles_.remove(id)) handle->node->kernel_dropped_pages(handle->opened_in);
}

Result<ReadReply> Files::read_current(Handle& handle, ByteRange range) {
  Node& node = *handle.node;
  for (int version = 0; version < kMostVersionsPerRead; ++version) {
    SW_ASSIGN(const auto view, local_view_of(node));
    // The kernel fills a short read with zeros, and may hand those out if it takes the file to be longer.
    if (range.end() > view.size && view.kernel_thinks_longer && view.epoch != handle.opened_in) break;

    ReadReply reply;
    const Status status = view.reader->read(range.intersect({0, view.size}), reply);
    if (status) return reply;
    if (!status.failed_with(Errc::kNotFound) && !status.failed_with(Errc::kCorrupt)) return status.error();

    // The needle may have been freed because the file has changed.
    reply = {};
    SW_TRY(tree_.refresh(node));
    SW_ASSIGN(const auto later, view_of(node));
    if (later.reader == view.reader) return status.error();
  }
  return fail(Errc::kStale, "another client changed the file during the read");
}

Result<Node::View> Files::view_of(Node& node) {
  while (true) {
    if (auto view = node.view(transport_, cache_)) return *std::move(view);
    SW_TRY(tree_.refresh(node));
  }
}

Result<Node::View> Files::local_view_of(Node& node) {
  SW_ASSIGN(auto view, view_of(node));
  if (!view.reader->content().remote_only) return view;
  SW_ASSIGN(const auto place, tree_.nodes().place(node.id()));
  SW_TRY(filer_.fetch_remote(place.path));
  SW_TRY(tree_.refresh(node));
  return view_of(node);
}

}  // namespace sw
