#include "daemon/frontend/fuse/repeats.h"

#include <algorithm>
#include <array>

namespace sw::fuse {
namespace {

constexpr std::size_t kMaxNotes = 4096;

// From the last lookup of a walk to the request that it leads up to.
constexpr Duration kMaxStepTime = std::chrono::seconds(1);

Caller thread_of(const fuse_in_header& request) {
  return static_cast<Caller>(request.pid);
}

bool can_come_from_a_path(std::uint32_t opcode) {
  // clang-format off
  switch (opcode) {
    case FUSE_LOOKUP: case FUSE_GETATTR: case FUSE_READLINK: case FUSE_GETXATTR: case FUSE_OPEN: case FUSE_OPENDIR:
    case FUSE_CREATE: case FUSE_MKNOD: case FUSE_MKDIR: case FUSE_SYMLINK: case FUSE_LINK: case FUSE_UNLINK:
    case FUSE_RMDIR: case FUSE_RENAME: case FUSE_RENAME2: case FUSE_SETATTR: case FUSE_SETXATTR: case FUSE_REMOVEXATTR:
      return true;
    default:
      return false;
  }
  // clang-format on
}

// Whether one system call can make the first of these requests, and its repeat the second.
bool can_be_one_call(std::uint32_t refused, std::uint32_t next) {
  constexpr std::array kOfAnyWalk = {FUSE_LOOKUP, FUSE_GETATTR, FUSE_READLINK, FUSE_GETXATTR};
  constexpr std::array kOfOpenOrSetattr = {FUSE_OPEN, FUSE_OPENDIR, FUSE_CREATE, FUSE_SETATTR, FUSE_REMOVEXATTR};
  const auto has = [](const auto& opcodes, std::uint32_t opcode) { return std::ranges::count(opcodes, opcode) > 0; };
  return refused == next || has(kOfAnyWalk, refused) || (has(kOfOpenOrSetattr, refused) && has(kOfOpenOrSetattr, next));
}

std::uint64_t to_saved(Instant time) {
  return static_cast<std::uint64_t>(std::chrono::nanoseconds(time.time_since_epoch()).count());
}

Instant from_saved(std::uint64_t time) {
  return Instant(std::chrono::nanoseconds(time));
}

}  // namespace

void Repeats::refuse(const fuse_in_header& request, Instant now, Revalidation revalidation) {
  if (thread_of(request) == kUnknownCaller || !can_come_from_a_path(request.opcode)) return;
  const MutexLock lock(mutex_);
  if (notes_.size() >= kMaxNotes) {
    notes_.erase(std::ranges::min_element(notes_, {}, [](const auto& noted) { return noted.second.refused_at; }));
  }
  Note& note = notes_[thread_of(request)];
  note = {.stage = revalidation == Revalidation::kPossible ? Note::Stage::kPerhapsUnheard : Note::Stage::kRepeating,
          .opcode = request.opcode,
          .refused = NodeId{request.nodeid},
          .refused_at = now,
          .in_doubt = note.is_spent() && request.opcode != FUSE_GETATTR};
}

Repeats::Attempt Repeats::take(const fuse_in_header& request, Ends ends, Instant now) {
  // Any of its requests may be a repeat.
  if (thread_of(request) == kUnknownCaller) return {.walk = {.names_are_bound = true}};
  Attempt attempt{.repeatable = true, .walk = {.ends = ends, .ended_at = now, .names_are_bound = true}};
  const MutexLock lock(mutex_);
  const auto taken = notes_.extract(thread_of(request));
  if (!taken) return attempt;
  const Note& note = taken.mapped();
  // The kernel removes a file's capabilities before it changes the owner or the size.
  const bool leads_to_setattr = request.opcode == FUSE_OPEN || request.opcode == FUSE_REMOVEXATTR;
  const bool follows = request.opcode == FUSE_SETATTR || request.opcode == FUSE_REMOVEXATTR;
  if (note.stage == Note::Stage::kRepeated || (note.is_spent() && !follows)) return attempt;
  if (!note.is_spent() && !can_be_one_call(note.opcode, request.opcode)) return attempt;

  const bool came_by = std::ranges::any_of(ends, [&](NodeId end) {
    return end != NodeId{} && (end == note.refused || end == note.directory || end == note.found);
  });
  if (!came_by) return attempt;
  if (note.has_just_missed() && request.opcode == FUSE_OPEN) return attempt;
  attempt.repeatable = false;
  const bool may_be_new =
      note.in_doubt && (!note.walked_from_root || (request.opcode != note.opcode && note.opcode != FUSE_LOOKUP));
  if (may_be_new || note.stage == Note::Stage::kPerhapsUnheard) return attempt;
  attempt.walk.restarted_at = note.refused_at;
  // This is the very call again, and its path led here a moment ago. A move since then ran at the same time as it.
  const NodeId node{request.nodeid};
  const bool same_call = request.opcode == note.opcode && !note.missed_a_name;
  if (same_call && node == note.found && now < note.found_at + kMaxStepTime) attempt.walk.ends = {};
  notes_[thread_of(request)] = {.stage = leads_to_setattr ? Note::Stage::kSetattrMayFollow : Note::Stage::kRepeated,
                                .refused = node,
                                .refused_at = note.refused_at};
  return attempt;
}

void Repeats::end_call(const fuse_in_header& request) {
  const MutexLock lock(mutex_);
  notes_.erase(thread_of(request));
}

Walk Repeats::begin_lookup(const fuse_in_header& request, std::string_view name, Instant now) {
  if (thread_of(request) == kUnknownCaller) return {};
  const NodeId directory{request.nodeid};
  Walk walk{.ends = {directory}, .ended_at = now};
  const MutexLock lock(mutex_);
  const auto noted = notes_.find(thread_of(request));
  if (noted == notes_.end()) return walk;
  Note& note = noted->second;
  const bool walks_on = note.stage == Note::Stage::kPerhapsUnheard && note.refused == directory;
  // A walk goes on from a missing name only by asking for it again, if that was a revalidation.
  const bool is_next_call = note.has_just_missed() && (note.directory != directory || note.name != name);
  if (walks_on || is_next_call || note.is_spent()) {
    notes_.erase(noted);
    return walk;
  }
  note.stage = Note::Stage::kRepeating;
  note.name = name;
  walk.restarted_at = note.refused_at;
  return walk;
}

void Repeats::end_lookup(const fuse_in_header& request, NodeId found, Instant now) {
  const MutexLock lock(mutex_);
  const auto noted = notes_.find(thread_of(request));
  if (noted == notes_.end()) return;
  Note& note = noted->second;
  const NodeId directory{request.nodeid};
  const bool goes_on = directory == note.found || directory == note.directory;
  note.walked_from_root = directory == kRootNode || (note.walked_from_root && goes_on);
  note.directory = directory;
  note.found = found;
  note.found_at = now;
  note.missed_a_name |= found == NodeId{};
}

Repeats::Saved Repeats::save() {
  Saved saved;
  const MutexLock lock(mutex_);
  for (const auto& [thread, note] : notes_) {
    handover::SavedRepeat& repeat = saved[static_cast<std::uint64_t>(thread)];
    repeat.set_stage(static_cast<std::uint32_t>(note.stage));
    repeat.set_opcode(note.opcode);
    repeat.set_refused(raw(note.refused));
    repeat.set_refused_at(to_saved(note.refused_at));
    repeat.set_directory(raw(note.directory));
    repeat.set_name(note.name);
    repeat.set_found(raw(note.found));
    repeat.set_found_at(to_saved(note.found_at));
    repeat.set_in_doubt(note.in_doubt);
    repeat.set_walked_from_root(note.walked_from_root);
    repeat.set_missed_a_name(note.missed_a_name);
  }
  return saved;
}

void Repeats::restore(const Saved& saved) {
  const MutexLock lock(mutex_);
  for (const auto& [thread, note] : saved) {
    notes_[static_cast<Caller>(thread)] = {static_cast<Note::Stage>(note.stage()),
                                           note.opcode(),
                                           NodeId{note.refused()},
                                           from_saved(note.refused_at()),
                                           NodeId{note.directory()},
                                           note.name(),
                                           NodeId{note.found()},
                                           from_saved(note.found_at()),
                                           note.in_doubt(),
                                           note.walked_from_root(),
                                           note.missed_a_name()};
  }
}

}  // namespace sw::fuse
