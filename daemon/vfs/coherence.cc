#include "daemon/vfs/coherence.h"

#include <deque>

#include "common/base/interrupt.h"
#include "common/base/log.h"

namespace sw {
namespace {

using namespace std::chrono_literals;

constexpr Duration kOpenFileCheck = 30s;

// Several filers merge their events out of order, so a stream resumes a little early.
constexpr Duration kOverlap = 1s;

// For a stream that keeps breaking.
constexpr Duration kBetweenAudits = 5s;
constexpr std::size_t kAuditBatch = 256;

constexpr std::size_t kMaxFollowed = 4096;

// Mounts set a directory's times whenever a name in it comes or goes.
bool only_touches_directory(const Event& event) {
  if (!event.before || !event.after || event.before->path != event.after->path) return false;
  const auto essence = [](const Metadata& metadata) {
    return std::tuple(metadata.kind, metadata.created, metadata.permissions, metadata.uid, metadata.gid);
  };
  return event.after->metadata.kind == FileKind::kDirectory &&
         essence(event.before->metadata) == essence(event.after->metadata);
}

}  // namespace

Coherence::Coherence(Tree& tree, Filer& filer, HiddenFiles& hidden, KernelCache& kernel, const VfsOptions& options,
                     const Clock& clock, Files& files)
    : tree_(tree),
      filer_(filer),
      hidden_(hidden),
      kernel_(kernel),
      options_(options),
      clock_(clock),
      files_(files),
      auditor_("audit", 1),
      checkers_("coherence", 4),
      watcher_("events", 200ms, [this] { watch(); }),
      timer_("open-files", kOpenFileCheck, [this] { check_open_files(); }) {}

void Coherence::watch() {
  // By the filer's clock, whatever ours says. It also waits for a filer that is away.
  const auto now = filer_.time();
  if (!now) return;
  const WallTime since = std::min(seen_until_.value_or(*now), *now) - kOverlap;
  // A filer that has restarted has lost its newest events.
  if (seen_until_) {
    kernel_.missed_changes();
    start_audit();
  }
  seen_until_ = since + kOverlap;
  tree_.freshness().watching_since(clock_.now());
  check_open_files();
  const Error ended = filer_.watch(options_.root, since, *this);
  tree_.freshness().not_watching();
  log::debug("the event stream has ended: {}", ended.message);
}

void Coherence::on_progress(const StreamProgress& progress) {
  seen_until_ = std::max(*seen_until_, progress.reached);
  tree_.freshness().stream_is_current(progress.current_from, progress.current_until);
}

void Coherence::on_event(const Event& event) {
  const bool left = event.before && (!event.after || event.after->path != event.before->path);
  if (left) follow(*event.before, event.after);

  Freshness& freshness = tree_.freshness();
  const Instant now = clock_.now();
  if (left && event.after) freshness.note_rename(now);
  // A bucket can go with no word of what was in it.
  if (left && filer_.settings().is_bucket(event.before->path)) freshness.watching_since(now);

  NodeTable& nodes = tree_.nodes();
  for (const auto& side : {event.before, event.after}) {
    if (!side) continue;
    freshness.note_change(side->path.name(), now);
    const auto named = node_at(side->path);
    const bool name_too = named && (left || !named->is(side->metadata));
    // A check of the node would go by only one of its names.
    if (const auto name = name_too && nodes.name_count(named->id()) > 1 ? nodes.name_of(side->path) : std::nullopt) {
      kernel_.take_back_name(name->parent, name->text);
    }
    // A rename that replaces the name can leave it missing for a moment, which Tree::lookup must not believe.
    if (const auto directory = name_too || side->metadata.displaced_from ? node_at(side->path.parent()) : nullptr) {
      nodes.suspect_loss({directory->id(), std::string(side->path.name())}, now);
    }
    invalidate(named, name_too);
    std::vector affected = {named};
    auto same_file = nodes.last_seen_at(side->path, side->metadata);
    same_file.push_back(nodes.linked(side->metadata.hard_link_id));
    for (const auto& node : same_file) {
      if (std::ranges::count(affected, node) == 0) invalidate(affected.emplace_back(node));
    }
    for (const auto& node : affected) {
      if (node) kernel_.changed_elsewhere(node->id());
    }
    const auto directory = only_touches_directory(event) ? nullptr : node_at(side->path.parent());
    if (directory) kernel_.changed_elsewhere(directory->id());
  }
}

std::shared_ptr<Node> Coherence::node_at(const FilerPath& path) const {
  NodeTable& nodes = tree_.nodes();
  if (path == options_.root) return *nodes.node(kRootNode);
  const auto name = nodes.name_of(path);
  return name ? nodes.named(*name) : nullptr;
}

void Coherence::follow(const Event::Side& before, const std::optional<Event::Side>& after) {
  auto nodes = tree_.nodes().last_seen_at(before.path, before.metadata);
  while (const auto followed = followed_.extract(before.path)) {
    const auto node = followed.mapped().lock();
    if (node && node->is(before.metadata) && std::ranges::count(nodes, node) == 0) nodes.push_back(node);
  }
  // A lookup may have found this name gone already, while the file is still known by another.
  const auto linked = tree_.nodes().linked(before.metadata.hard_link_id);
  if (linked && linked->is_open() && std::ranges::count(nodes, linked) == 0) nodes.push_back(linked);
  for (const auto& node : nodes) follow(node, before, after);
}

void Coherence::follow(const std::shared_ptr<Node>& node, const Event::Side& before,
                       const std::optional<Event::Side>& after) {
  // A file that is known to be gone waits for no news of a rename, and a renamed copy can't pass for it.
  if (node->is_gone() || hidden_.holds(*node)) return;
  // A hidden name is as good as removed: its owner will delete it without asking.
  if (!after || is_hidden_name(after->path.name())) {
    const bool for_good = before.metadata.hard_link_id.empty() && !before.metadata.displaced_from;
    const auto location = tree_.nodes().location(node->id());
    if (location && location->path != before.path) return;
    // A directory can pass for one that was made in the same moment.
    const bool is_this = node->kind() == FileKind::kRegular || before.metadata.inode == node->inode();
    if (for_good && is_this) node->note_removal_elsewhere(clock_.now());
    return;
  }
  if (!after->path.within(options_.root)) return;
  // A directory can pass for one that was made in the same moment, so this may be news of that one.
  if (before.metadata.inode != 0 && before.metadata.inode != node->inode()) return;
  node->expect_new_creation_time();
  tree_.nodes().follow(node->id(), before.path, after->path, clock_.now());
  if (followed_.size() == kMaxFollowed) followed_.clear();
  followed_.emplace(after->path, node);
  invalidate(node);
}

void Coherence::invalidate(const std::shared_ptr<Node>& node, bool name_too) {
  if (!node) return;
  // Attributes that have expired here have expired in the kernel too, but it keeps names for longer.
  if (!node->invalidate(clock_.now()) && !node->is_open()) {
    if (!name_too) return;
    // Dropping a directory's name cuts off whatever is mounted in it, so that is checked first.
    if (node->kind() != FileKind::kDirectory) {
      const auto location = tree_.nodes().location(node->id());
      if (location && !location->name.text.empty()) kernel_.invalidate_name(location->name.parent, location->name.text);
      return;
    }
  }
  if (const MutexLock lock(mutex_); !queued_.insert(node->id()).second) return;

  checkers_.submit([this, node] {
    MutexLock lock(mutex_);
    queued_.erase(node->id());
    lock.unlock();
    const auto before = tree_.nodes().location(node->id());
    // A change of bytes reaches the kernel from in here. After a failure the node stays expired.
    if (tree_.revalidate(*node) && node->kind() == FileKind::kRegular) {
      tree_.invalidate_changed_attributes(*node);
    } else {
      kernel_.invalidate_attributes(node->id());
    }
    if (before && !before->name.text.empty() && tree_.nodes().named(before->name) != node) {
      kernel_.invalidate_name(before->name.parent, before->name.text);
    }
  });
}

void Coherence::check_open_files() {
  for (const auto& node : files_.open_nodes()) {
    if (!node->asked_since(clock_.now() - kCacheLifetime)) invalidate(node);
  }
}

void Coherence::start_audit() {
  if (audit_due_.exchange(true)) return;
  auditor_.submit([this] {
    audit_due_ = false;
    audit(clock_.now());
    static_cast<void>(interruptible_sleep(kBetweenAudits));
  });
}

// The kernel keeps names, and an open file's pages, without asking. To drop every name would cost it all of its pages,
// so those that it may still trust are looked up, one at a time.
void Coherence::audit(Instant began) {
  for (const auto& node : files_.open_nodes()) invalidate(node);
  const Instant trusted_from = began - tree_.freshness().watched_lifetime() - kCacheLifetime;
  std::deque<Name> places = {{kRootNode, ""}};
  while (!places.empty() && !current_interrupt().stop_requested()) {
    const Name after = std::move(places.front());
    places.pop_front();
    const auto batch = tree_.nodes().following(after, kAuditBatch);
    if (batch.size() == kAuditBatch) places.push_front({after.parent, batch.back().name});
    for (const auto& [name, node] : batch) {
      if (node->kind() == FileKind::kDirectory) places.push_back({node->id(), ""});
      const bool in_doubt = !node->asked_since(Instant::min());
      if (node->asked_since(began) || (!in_doubt && !node->asked_since(trusted_from))) continue;
      // This takes back a name that is wrong. A filer that is away breaks the stream too, which starts another audit.
      const Status checked = tree_.revalidate(*node);
      if (checked.failed_with(Errc::kUnavailable) || checked.failed_with(Errc::kInterrupted)) return;
    }
  }
}

}  // namespace sw
