// The part of Files that opens with O_CREAT or O_TMPFILE.
#include <sys/stat.h>

#include "daemon/vfs/access.h"
#include "daemon/vfs/file_handle.h"

namespace sw {
namespace {

// A name that other hosts keep making and removing.
constexpr int kMaxCreateAttempts = 8;

// The kernel checks no permission on a file that it believes to be new. We don't know how this host protects the
// files in a sticky directory, and a truncate would clear set-id bits.
bool surely_may_open(const Metadata& file, const Metadata& directory, const Creation& caller) {
  if (file.kind != FileKind::kRegular || (file.permissions & (S_ISUID | S_ISGID)) != 0) return false;
  const Opener opener{.is_owner = file.uid == caller.uid, .is_in_group = file.gid == caller.gid, .writes = true};
  return (opener.is_owner || (directory.permissions & S_ISVTX) == 0) && mode_surely_allows(file, opener);
}

}  // namespace

Result<CreatedFile> Files::create(const Name& name, const Creation& creation, OpenOptions opening, IfExists if_exists) {
  for (int attempts = 1;; ++attempts) {
    auto created = open_new(names_.create(name, creation), opening);
    if (!created.failed_with(Errc::kExists) || if_exists == IfExists::kFail) return created;
    if (opening.repeatable || attempts == kMaxCreateAttempts) return Error{Errc::kStale, created.error().message};
    auto opened = open_existing(name, creation, opening, if_exists == IfExists::kTruncate);
    if (opened.failed_with(Errc::kExists)) return Error{Errc::kStale, opened.error().message};
    if (!opened.failed_with(Errc::kNotFound) && !opened.failed_with(Errc::kStale)) return opened;
  }
}

Result<CreatedFile> Files::open_existing(const Name& name, const Creation& creation, OpenOptions opening,
                                         bool truncate) {
  SW_ASSIGN(const auto directory, tree_.nodes().node(name.parent));
  SW_ASSIGN(const Attributes found, tree_.lookup(name.parent, name.text));
  const Error unsure{Errc::kExists, "the name is taken"};
  auto result = [&]() -> Result<CreatedFile> {
    SW_ASSIGN(const auto node, tree_.nodes().node(found.node));
    if (!surely_may_open(*node->metadata(), *directory->metadata(), creation)) return unsure;
    // Before a truncate, it would check that no program runs from the file, and remove the file's capabilities.
    if (truncate && (node->is_open() || node->metadata()->xattrs.contains("security.capability"))) return unsure;
    SW_ASSIGN(const OpenedFile opened, open(found.node, opening));
    const auto attributes =
        truncate ? committer_.change(found.node, {.content = {.new_size = 0}}) : tree_.attributes(found.node);
    if (!attributes) close(opened.handle);
    SW_TRY(attributes);
    return CreatedFile{*attributes, {opened.handle, opened.keep_pages && !truncate}};
  }();
  if (!result) tree_.forget(found.node, 1);
  return result;
}

Result<CreatedFile> Files::create_unnamed(NodeId parent, const Creation& creation, OpenOptions opening) {
  return open_new(names_.create_unnamed(parent, creation), opening);
}

Result<CreatedFile> Files::open_new(const Result<Attributes>& made, OpenOptions opening) {
  SW_TRY(made);
  const Attributes& attributes = *made;
  SW_ASSIGN(const auto node, tree_.nodes().node(attributes.node));
  const auto handle = std::make_shared<Handle>(node, opening.writable, opening.user);
  handle->made_the_file = true;
  node->add_opener(opening.writable);
  if (opening.writable && opening.mappable) node->track_pages();
  return CreatedFile{attributes, {add(handle), true}};
}

}  // namespace sw
