#include "daemon/vfs/committer.h"

#include "common/base/interrupt.h"
#include "common/base/log.h"
#include "common/base/random.h"
#include "common/base/retry.h"
#include "daemon/vfs/rename_wait.h"

namespace sw {
namespace {

using namespace std::chrono_literals;

// When what is pending gets committed without a close or an fsync. A file with many small chunks pending waits
// longer, since every commit of it merges them anew.
constexpr Duration kIdleFlush = 1s;
constexpr Duration kBusyFlush = 5s;
constexpr Duration kFragmentedFlush = 60s;
constexpr std::size_t kFragmented = 1024;

// A commit that nobody has asked for waits this long at most for an append to end.
constexpr Duration kMaxAppendTime = 250ms;

constexpr Duration kMaxOverlapTime = 2ms;

// The entry that we have just created stands in for a lookup: for this long, or for as long as the file is new if the
// filer would notice any change to it.
constexpr Duration kCreateWindow = 20ms;

// Contention is no outage, so it is waited for even if the retry time is short.
constexpr Duration kMinTimeout = 30s;

// An update whose answer was lost.
struct Unanswered {
  Version before;
  Timestamp changed;  // the ctime that it would have stored
  bool displaced = false;
};

// Every update needs a ctime of its own, by which other clients' updates notice it.
Timestamp just_after(Timestamp time) {
  return ++time.nanoseconds < std::nano::den ? time : Timestamp{time.seconds + 1, 0};
}

// Nothing for a file that has no chunks.
std::optional<std::set<FileId>> manifests_in(const Content& content) {
  if (content.chunks.empty()) return std::nullopt;
  std::set<FileId> manifests;
  for (const Chunk& chunk : content.chunks) {
    if (chunk.manifest) manifests.insert(chunk.id);
  }
  return manifests;
}

}  // namespace

// One commit, from its first lookup to the update that succeeds.
class Committer::Attempts {
 public:
  Attempts(Committer& owner, Node& node, const Change& change, const Node::Pending& pending)
      : owner_(owner), node_(node), change_(change), pending_(pending), content_(change.content) {}

  Status run() {
    const bool guarded = owner_.filer_.capabilities().compares_entries;
    const bool just_created = node_.is_new() && (guarded || !owner_.exclusive_) && !pending_.appended_at;
    if (pending_.writer && (just_created || !pending_.writer->send_rest())) SW_TRY(collect_writes());
    if (just_created)
      known_ = node_.take_created_entry(guarded ? Instant::min() : owner_.tools_.clock.now() - kCreateWindow);
    node_.no_longer_new();
    Status status = repeat([this] { return attempt(); });
    // kStale would say that no byte has changed.
    if (!status.failed_with(Errc::kStale) || !editor_) return status;
    if (step_ == Step::kMtime)
      return fail(Errc::kIo, "another client has moved or removed the file before its mtime was set");
    if (!in_doubt_) return status;
    return fail(Errc::kIo, "the filer's answer was lost, and another client has moved or removed the file since");
  }

  Result<Entry> run_within(Transaction& transaction, const FilerPath& path, std::optional<Entry> entry) {
    known_ = std::move(entry);
    node_.no_longer_new();
    nested_ = true;
    SW_TRY(repeat([&] { return attempt_at(transaction, path); }));
    return std::move(stored_);
  }

 private:
  // What the next update stores.
  //
  //   kAll, or: kContent --(it is stored)--> kMtime
  enum class Step { kAll, kContent, kMtime };

  Status repeat(const std::function<Status()>& attempt) {
    while (true) {
      const Status status = attempt();
      if (status) return {};
      SW_TRY(make_ready_to_repeat(status.error()));
    }
  }

  bool uploading() const { return pending_.writer && !collected_; }

  // Fails if the commit must not be tried again.
  Status make_ready_to_repeat(const Error& cause) {
    const Clock& clock = owner_.tools_.clock;
    if (cause.code == Errc::kWouldBlock && uploading()) return collect_writes();
    if (cause.code == Errc::kWouldBlock) {
      Status prepared = prepare();
      // Needles vanish under us if another client commits.
      if (!prepared && !prepared.failed_with(Errc::kNotFound)) return prepared;
      return count_conflict(prepared ? "the file keeps changing" : prepared.error().message);
    }
    if (cause.code == Errc::kConflict) {
      SW_TRY(interruptible_sleep(std::chrono::microseconds(random_u64() % 2000)));
      return count_conflict(cause.message);
    }
    const bool by_descriptor =
        pending_.from_user() || (node_.is_open() && WalkScope::unconfirmed(node_.id()) == nullptr);
    if (cause.code == Errc::kStale && by_descriptor && !nested_ && !node_.is_gone()) {
      return (missing_ ? *missing_ : missing_.emplace(owner_.tree_.freshness(), clock)).after(cause);
    }
    return cause;
  }

  Status count_conflict(const std::string& reason) {
    const Instant now = owner_.tools_.clock.now();
    if (conflicts_++ == 0) contended_since_ = now;
    const bool give_up_now = conflicts_ > 8 && now > contended_since_ + std::max(owner_.retry_time_, kMinTimeout);
    return give_up_now ? Error{Errc::kConflict, reason} : Status();
  }

  Status collect_writes() {
    SW_ASSIGN(content_.written, pending_.writer->drain());
    content_.appended_at = pending_.appended_at;
    collected_ = true;
    return {};
  }

  Status attempt() {
    Status status = attempt_where_last_seen();
    if (!status.failed_with(Errc::kStale)) return status;
    // Following the node takes other paths' locks, for which a transaction must not wait.
    SW_TRY(owner_.tree_.refresh(node_));
    return Error{Errc::kConflict, status.error().message};
  }

  Status attempt_where_last_seen() {
    SW_ASSIGN(const auto lock, owner_.tree_.lock_to_confirm(node_));
    // The file has been heard of again, so a further rename gets a wait of its own.
    if (std::exchange(last_path_, lock.path()) != lock.path()) missing_.reset();
    const FilerPath& path = lock.path();
    // Half a rename leaves two names on the same needles, of which a directory has none.
    if (node_.kind() != FileKind::kDirectory) {
      SW_ASSIGN(const bool moved, owner_.moves_.finish_pending(path));
      if (moved) known_.reset();
    }
    Transaction transaction(owner_.transactions_);
    if (path.is_root()) return store(transaction, path, Entry{.metadata = *node_.metadata()});
    return attempt_at(transaction, path);
  }

  // The locks are kept while an update is in doubt, so that no other mount's change can hide what became of it.
  Status attempt_at(Transaction& transaction, const FilerPath& path) {
    while (true) {
      Status status = lock_and_store(transaction, path);
      if (!std::exchange(unanswered_, false)) return status;
      SW_TRY((outage_ ? *outage_ : outage_.emplace(owner_.tools_.clock, owner_.retry_time_)).after(status.error()));
    }
  }

  Status lock_and_store(Transaction& transaction, const FilerPath& path) {
    SW_TRY(transaction.lock_directory(path.parent()));
    SW_TRY(transaction.exclude_v1_updates(node_.inode()));
    SW_TRY(transaction.lock_links(*node_.metadata()));
    if (const Status still_true = transaction.check(); !still_true) {
      known_.reset();
      if (!still_true.failed_with(Errc::kConflict)) return still_true;
    }
    return transaction.run([&]() -> Status {
      auto entry = std::exchange(known_, std::nullopt);
      if (!entry) {
        SW_ASSIGN(entry, owner_.tree_.confirm(node_, path));
      }
      SW_TRY(transaction.lock_links(entry->metadata));
      return store(transaction, path, *std::move(entry));
    });
  }

  Status store(Transaction& transaction, const FilerPath& path, Entry entry) {
    const Clock& clock = owner_.tools_.clock;
    // A small upload runs beside the lookup, but must not leave the entry to grow old.
    if (uploading() && !pending_.writer->sent_within(kMaxOverlapTime)) return fail(Errc::kWouldBlock, "uploading");
    if (uploading()) SW_TRY(collect_writes());
    if (!content_.empty() && !editor_) {
      editor_.emplace(owner_.tools_, content_, UploadTarget{node_.placement().value_or(path), entry.metadata.ttl});
    }

    if (in_doubt_) {
      SW_ASSIGN(const bool made, was_made(entry));
      if (made) return go_on(transaction, path, std::move(entry), in_doubt_->displaced);
    }
    // A program may take away the write bits first, and then write through the descriptor that it has.
    const bool sealer_goes_on = node_.is_sealed_by_writer() && !change_.edit && change_.content.empty();
    if (!sealer_goes_on) SW_TRY(owner_.write_once_.check(path, entry.metadata));
    const bool displaced =
        step_ == Step::kMtime ? displaced_ : content_.appended_at && *content_.appended_at != entry.content.size;
    const Version before = Version::of(entry);
    if (edits_content()) earlier_manifests_ = manifests_in(entry.content);
    SW_ASSIGN(Entry edited, edit(entry, path));
    if (path.is_root()) return finish(std::move(edited), path, false);

    SW_TRY(transaction.check());
    if (edits_content()) SW_TRY(owner_.fences_.check(node_.inode(), clock.now()));
    node_.begin_commit();
    auto stored = transaction.update(path, edited);
    // A listing from before this could otherwise bring the old entry back, once the node has been forgotten.
    owner_.tree_.freshness().note_change(path.name(), clock.now());
    if (stored) return go_on(transaction, path, *std::move(stored), displaced);
    node_.postpone_commit(clock.now());
    if (stored.failed_with(Errc::kNotFound)) return Error{Errc::kConflict, stored.error().message};
    if (stored.failed_with(Errc::kUnavailable)) {
      unanswered_ = true;
      in_doubt_ = {before, edited.metadata.changed, displaced};
      // Giving up now would leave appends to be made a second time.
      if (!shield_) shield_.emplace(std::stop_token());
    }
    return stored.error();
  }

  // After an update that has been made.
  Status go_on(Transaction& transaction, const FilerPath& path, Entry stored, bool displaced) {
    if (step_ != Step::kContent) return finish(std::move(stored), path, displaced);
    node_.postpone_commit(owner_.tools_.clock.now());
    step_ = Step::kMtime;
    displaced_ = displaced;
    in_doubt_.reset();
    // Giving up now would leave appends to be made a second time.
    if (!shield_) shield_.emplace(std::stop_token());
    return store(transaction, path, std::move(stored));
  }

  bool edits_content() const { return editor_ && step_ != Step::kMtime; }

  Result<Entry> edit(Entry& current, const FilerPath& path) {
    const Timestamp now = Timestamp::of(owner_.tools_.clock.wall_time());
    Entry edited{.metadata = current.metadata, .stored = current.stored};
    Metadata& metadata = edited.metadata;
    // From now on, only this very object can be taken for it, under whatever name.
    if (metadata.inode == 0) metadata.inode = node_.inode();
    if (metadata.kind == FileKind::kRegular && metadata.identity.id == 0)
      metadata.identity.id = initial_file_id(current);
    if (edits_content()) {
      auto content = editor_->apply(current.content);
      if (content.failed_with(Errc::kWouldBlock)) unprepared_.emplace(std::move(current.content), path);
      SW_ASSIGN(edited.content, std::move(content));
      if (!pending_.writer && !content_.keeps_bytes()) metadata.modified = now;
    } else {
      edited.content = std::move(current.content);
    }
    metadata.changed = change_.edit || !change_.content.empty() ? now : pending_.changed().value_or(now);
    if (content_.keeps_bytes()) metadata.changed = just_after(current.metadata.changed);
    if (pending_.held) pending_.held->apply_to(metadata);
    metadata.outlives_contents |= pending_.lost_a_name && !owner_.filer_.settings().bucket_of(path.parent()).is_root();
    if (pending_.modified && !mtime_set_since(current.metadata)) metadata.modified = *pending_.modified;
    if (change_.edit) SW_TRY(change_.edit(metadata));
    if (change_.sets_mode || (pending_.held && pending_.held->permissions.from_and_to)) {
      SW_ASSIGN(const bool sealed, owner_.write_once_.seal_if_read_only(path, metadata));
      if (sealed) node_.note_seal();
    }
    if (edits_content() && !content_.keeps_bytes()) keep_mtime_from_going_back(current.metadata, metadata, now);
    if (step_ == Step::kMtime) {
      if (current.metadata.modified == interim_mtime_) metadata.modified = final_mtime_;
      metadata.changed = now;
    }
    return edited;
  }

  // filer.sync ignores an update whose mtime is older than its replica's, which can be as late as the entry's ctime. So
  // new bytes never come with an older one. If a user has chosen that, it follows in an update of its own.
  void keep_mtime_from_going_back(const Metadata& current, Metadata& edited, Timestamp now) {
    const bool chosen = node_.mtime_pinned() || edited.modified == current.modified;
    step_ = Step::kAll;
    if (edited.modified >= (chosen ? std::max(current.modified, current.changed) : current.modified)) return;
    if (chosen || current.modified > now) step_ = Step::kContent;
    final_mtime_ = edited.modified;
    edited.modified = interim_mtime_ = std::max(now, current.modified);
    edited.changed = now;
  }

  // Whether a user of another mount has set the mtime after our last write. A write makes both times equal.
  bool mtime_set_since(const Metadata& current) const {
    return current.modified != pending_.modified_before && current.modified != current.changed &&
           current.changed > pending_.changed();
  }

  Status prepare() {
    const auto& [content, path] = *unprepared_;
    return content.remote_only ? owner_.filer_.fetch_remote(path) : editor_->prepare(content);
  }

  Result<bool> was_made(const Entry& entry) {
    if (entry.metadata.changed == in_doubt_->changed) return true;
    if (!edits_content()) return false;
    SW_ASSIGN(const bool found, editor_->has_needles() ? editor_->found_in(entry.content) : false);
    if (found || Version::of(entry) == in_doubt_->before) return found;
    const bool cuts = !content_.erased.empty() || content_.new_size.value_or(entry.content.size) != entry.content.size;
    if (!editor_->has_needles() && !cuts) return false;
    // If it was made and has been undone, the filer is about to free our needles. And a second truncate or hole would
    // undo what others have done since the first.
    return outcome_unknown();
  }

  Status finish(Entry stored, const FilerPath& path, bool displaced) {
    if (editor_ && !content_.keeps_bytes() && !is_hidden_name(path.name()))
      owner_.reporter_.committed(path, stored.content.size, stored.metadata.uid);
    node_.finish_commit(stored, pending_, displaced, owner_.tools_.clock.now());
    if (displaced) owner_.tree_.invalidate_wrong_pages(node_);
    sync_new_manifests(stored.content);
    stored_ = std::move(stored);
    return {};
  }

  // They are now the only way to chunks that an fsync may have made durable. The filer's own exist only once it has
  // answered, and no caller need wait for them.
  void sync_new_manifests(const Content& stored) const {
    if (!earlier_manifests_) return;
    std::vector<Chunk> added;
    std::ranges::copy_if(stored.chunks, std::back_inserter(added),
                         [&](const Chunk& chunk) { return chunk.manifest && !earlier_manifests_->contains(chunk.id); });
    if (added.empty()) return;
    owner_.flushers_.submit([&uploader = owner_.tools_.write_back.uploader(), added = std::move(added)] {
      const Status synced = uploader.sync(added);
      if (!synced && !synced.failed_with(Errc::kInterrupted))
        log::warning("cannot sync a manifest: {}", synced.error().message);
    });
  }

  Committer& owner_;
  Node& node_;
  const Change& change_;
  const Node::Pending& pending_;
  ContentChange content_;
  std::optional<Entry> known_;  // stands in for the first lookup
  Entry stored_;
  std::optional<ContentEditor> editor_;
  std::optional<std::pair<Content, FilerPath>> unprepared_;
  std::optional<Unanswered> in_doubt_;
  std::optional<std::set<FileId>> earlier_manifests_;
  Step step_ = Step::kAll;
  Timestamp interim_mtime_;  // these three for kMtime
  Timestamp final_mtime_;
  bool displaced_ = false;
  bool nested_ = false;  // in a caller's transaction, and so bound to one path
  bool collected_ = false;
  bool unanswered_ = false;
  int conflicts_ = 0;
  Instant contended_since_;
  std::optional<Backoff> outage_;
  std::optional<RenameWait> missing_;
  FilerPath last_path_;
  std::optional<InterruptScope> shield_;
};

Committer::Committer(Tree& tree, Filer& filer, TransactionManager& transactions, const LockFences& fences, Moves& moves,
                     WriteOnce& write_once, ContentEditor::Tools tools, Reporter& reporter, const VfsOptions& options)
    : tree_(tree),
      filer_(filer),
      transactions_(transactions),
      fences_(fences),
      moves_(moves),
      write_once_(write_once),
      tools_(tools),
      reporter_(reporter),
      retry_time_(options.retry_time),
      exclusive_(options.distributed_locks),
      flushers_("commit", 8),
      timer_("commit-timer", 250ms, [this] { flush_due(); }) {}

Status Committer::flush(Node& node) {
  if (!node.pending().empty()) return commit(node, {});
  node.no_longer_new();
  unschedule(node);
  return {};
}

Status Committer::flush(NodeId id) {
  SW_ASSIGN(const auto node, tree_.nodes().node(id));
  return lock_and_flush(*node);
}

Status Committer::change(Node& node, const Change& change) {
  // On their own, so that an edit that is refused does not take them down with it.
  if (node.pending().from_user()) SW_TRY(flush(node));
  return commit(node, change);
}

Result<Entry> Committer::change(Transaction& transaction, Node& node, const FilerPath& path, std::optional<Entry> entry,
                                const Edit& edit) {
  const Change change{.edit = edit};
  const Node::Pending pending = node.pending();
  auto stored = Attempts(*this, node, change, pending).run_within(transaction, path, std::move(entry));
  unschedule(node);
  return stored;
}

Result<Attributes> Committer::change(NodeId id, const Change& change) {
  SW_ASSIGN(const auto node, tree_.nodes().node(id));
  SW_ASSIGN(const auto lock, lock_interruptibly(node->write_mutex()));
  SW_TRY(this->change(*node, change));
  return node->report(tools_.clock.now());
}

Status Committer::store_identity(Node& node) {
  const auto known = node.metadata();
  // Where an upload resets the inode number, that tells enough. And `weed mount` of those versions drops its unflushed
  // writes to a file whenever it hears of a change.
  const bool needs_id = known->kind == FileKind::kRegular && filer_.capabilities().assigns_inodes;
  if (known->inode != 0 && (known->identity.id != 0 || !needs_id)) return {};
  SW_TRY(change(node.id(), {.edit = [&](Metadata& metadata) -> Status {
                  metadata.changed = known->changed;
                  return {};
                }}));
  return {};
}

Status Committer::commit(Node& node, const Change& change) {
  const Node::Pending pending = node.pending();
  Status status = Attempts(*this, node, change, pending).run();
  if (status.failed_with(Errc::kNotFound)) status = Error{Errc::kIo, status.error().message};

  const bool only_pending = !change.edit && change.content.empty();
  if (!status && !status.failed_with(Errc::kInterrupted) && only_pending) {
    node.fail_commit(status.error(), tools_.clock.now());
    if (pending.from_user()) ++losses_;
    if (pending.writer) {
      log::error("writes to {} were lost: {}", pending.writer->path(), status.error().message);
      tree_.invalidate_wrong_pages(node);
    } else if (pending.held) {
      log::error("the attributes of a new file were lost: {}", status.error().message);
    }
  }
  unschedule(node);
  return status;
}

void Committer::schedule(const std::shared_ptr<Node>& node) {
  const Instant now = tools_.clock.now();
  const MutexLock lock(mutex_);
  const auto [scheduled, added] = scheduled_.try_emplace(node->id(), Scheduled{.node = node, .first = now});
  scheduled->second.last = now;
  if (added) tree_.nodes().hold(node->id());
}

void Committer::unschedule(Node& node) {
  const MutexLock lock(mutex_);
  const auto scheduled = scheduled_.find(node.id());
  if (scheduled == scheduled_.end()) return;
  if (!node.pending().empty()) {
    scheduled->second.first = tools_.clock.now();
    scheduled->second.running = false;
    return;
  }
  scheduled_.erase(scheduled);
  tree_.forget(node.id(), 1);
}

void Committer::touch(NodeId directory, Node::NameChange change) {
  const auto node = tree_.nodes().node(directory);
  if (!node) return;
  (*node)->touch(change, Timestamp::of(tools_.clock.wall_time()), tools_.clock.now());
  schedule(*node);
}

void Committer::flush_due() {
  const Instant now = tools_.clock.now();
  const MutexLock lock(mutex_);
  for (auto& [id, scheduled] : scheduled_) {
    const auto writer = scheduled.node->pending().writer;
    const bool fragmented = writer && writer->chunk_count() > kFragmented;
    const Instant due = !writer      ? scheduled.first + kIdleFlush / 4
                        : fragmented ? scheduled.first + kFragmentedFlush
                                     : std::min(scheduled.first + kBusyFlush, scheduled.last + kIdleFlush);
    if (now < due || std::exchange(scheduled.running, true)) continue;
    // A failure stays with the node, for its next write, fsync or close.
    flushers_.submit([this, node = scheduled.node] {
      if (const auto between = lock_between_appends(*node)) static_cast<void>(flush(*node));
    });
  }
}

Result<std::unique_lock<std::timed_mutex>> Committer::lock_between_appends(Node& node) const {
  for (const Instant give_up = tools_.clock.now() + kMaxAppendTime;;) {
    SW_ASSIGN(auto lock, lock_interruptibly(node.write_mutex()));
    if (tools_.clock.now() >= std::min(give_up, node.pending().append_may_go_on_until)) return lock;
    lock.unlock();
    SW_TRY(interruptible_sleep(1ms));
  }
}

Status Committer::lock_and_flush(Node& node) {
  SW_ASSIGN(const auto lock, lock_interruptibly(node.write_mutex()));
  return flush(node);
}

// Files first, so that a caller can stop at the first outage: a directory's times are not worth a second wait.
std::vector<std::shared_ptr<Node>> Committer::scheduled_nodes() {
  std::vector<std::shared_ptr<Node>> nodes;
  const MutexLock lock(mutex_);
  nodes.reserve(scheduled_.size());
  for (const auto& [id, scheduled] : scheduled_) nodes.push_back(scheduled.node);
  std::ranges::partition(nodes, [](const auto& node) { return node->kind() == FileKind::kRegular; });
  return nodes;
}

Status Committer::flush_pending() {
  const std::uint64_t reported = reported_losses_;
  for (const auto& node : scheduled_nodes()) {
    SW_ASSIGN(const auto between, lock_between_appends(*node));
    Status flushed = flush(*node);
    if (flushed.failed_with(Errc::kInterrupted) || flushed.failed_with(Errc::kUnavailable)) return flushed;
  }
  const std::uint64_t lost = (reported_losses_ = losses_.load()) - reported;
  if (lost > 0)
    return fail(Errc::kIo, "writes to files have been lost {} times since the last sync; see the log", lost);
  return {};
}

Status Committer::flush_all() {
  std::size_t lost = 0;
  bool away = false;
  for (const auto& node : scheduled_nodes()) {
    const std::uint64_t losses = node->lost_writes().count();
    const auto writer = node->pending().writer;
    if (!away) {
      away = lock_and_flush(*node).failed_with(Errc::kUnavailable);
    } else if (writer) {
      log::error("writes to {} were lost: the cluster does not answer", writer->path());
      ++lost;
    }
    lost += node->lost_writes().count() - losses;
  }
  if (lost > 0) return fail(Errc::kIo, "the last writes to {} open files could not be stored; see the log", lost);
  return {};
}

}  // namespace sw
