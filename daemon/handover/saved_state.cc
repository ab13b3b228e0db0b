#include "daemon/handover/saved_state.h"

#include <algorithm>
#include <limits>

namespace sw::handover {
namespace {

constexpr std::uint32_t kFileKinds = 7;
constexpr std::uint32_t kOutcomes = 4;
constexpr std::uint32_t kRepeatStages = 4;
constexpr std::uint64_t kEndOfFile = std::uint64_t{1} << 63;

SavedSetup* value_in(Record& record, const SavedSetup& /*like*/) {
  return record.mutable_setup();
}
SavedFuseMount* value_in(Record& record, const SavedFuseMount& /*like*/) {
  return record.mutable_fuse_mount();
}
SavedRequest* value_in(Record& record, const SavedRequest& /*like*/) {
  return record.mutable_request();
}
SavedNames* value_in(Record& record, const SavedNames& /*like*/) {
  return record.mutable_names();
}
SavedNode* value_in(Record& record, const SavedNode& /*like*/) {
  return record.mutable_node();
}
SavedFile* value_in(Record& record, const SavedFile& /*like*/) {
  return record.mutable_file();
}
SavedListing* value_in(Record& record, const SavedListing& /*like*/) {
  return record.mutable_listing();
}
SavedHidden* value_in(Record& record, const SavedHidden& /*like*/) {
  return record.mutable_hidden();
}
SavedLocks* value_in(Record& record, const SavedLocks& /*like*/) {
  return record.mutable_locks();
}
SavedLease* value_in(Record& record, const SavedLease& /*like*/) {
  return record.mutable_lease();
}
SavedModuleInode* value_in(Record& record, const SavedModuleInode& /*like*/) {
  return record.mutable_module_inode();
}
SavedRename* value_in(Record& record, const SavedRename& /*like*/) {
  return record.mutable_rename();
}
SavedRepeat* value_in(Record& record, const SavedRepeat& /*like*/) {
  return record.mutable_repeat();
}

bool is_valid(const Record& record) {
  const auto is_valid_transfer = [](const SavedFile::Transfer& transfer) {
    return transfer.outcome() < kOutcomes && transfer.began() < kEndOfFile;
  };
  const auto is_valid_lock = [](const SavedLocks::Lock& lock) {
    return lock.offset() < kEndOfFile && lock.length() > 0 && lock.length() <= kEndOfFile - lock.offset();
  };
  // What a record does not hold reads as all zeros, which is valid.
  const SavedRepeat& repeat = record.repeat();
  return record.node().kind() < kFileKinds && record.node().permissions() <= UINT16_MAX &&
         std::ranges::all_of(record.file().transfers(), is_valid_transfer) &&
         std::ranges::all_of(record.locks().locks(), is_valid_lock) && repeat.stage() < kRepeatStages &&
         repeat.refused_at() < kEndOfFile / 2 && repeat.found_at() < kEndOfFile / 2;
}

void add(SavedState& state, Record& record, std::uint64_t counter) {
  const std::uint64_t key = record.key();
  // clang-format off
  switch (record.value_case()) {
    case Record::kSetup: state.setup[key] = std::move(*record.mutable_setup()); break;
    case Record::kFuseMount: state.fuse_mount[key] = std::move(*record.mutable_fuse_mount()); break;
    case Record::kRequest: state.requests[key] = std::move(*record.mutable_request()); break;
    case Record::kNames: state.names[key] = std::move(*record.mutable_names()); break;
    case Record::kNode: state.nodes[key] = std::move(*record.mutable_node()); break;
    case Record::kFile: state.files[key] = std::move(*record.mutable_file()); break;
    case Record::kListing: state.listings[key] = std::move(*record.mutable_listing()); break;
    case Record::kHidden: state.hidden[key] = std::move(*record.mutable_hidden()); break;
    case Record::kLocks: state.locks[key] = std::move(*record.mutable_locks()); break;
    case Record::kLease: state.leases[key] = std::move(*record.mutable_lease()); break;
    case Record::kModuleInode: state.module_inodes[key] = std::move(*record.mutable_module_inode()); break;
    case Record::kRename: state.renames[key] = std::move(*record.mutable_rename()); break;
    case Record::kRepeat: state.repeats[key] = std::move(*record.mutable_repeat()); break;
    case Record::VALUE_NOT_SET: break;  // a later release's
  }
  // clang-format on
  if (record.has_names()) state.names[key].set_references(counter);
}

}  // namespace

template <typename Value>
void save(Slot& slot, std::uint64_t key, const Value& value) {
  if (!slot.has_store()) return;
  Record record;
  record.set_key(key);
  *value_in(record, value) = value;
  const std::uint64_t references = record.names().references();
  if (record.has_names()) record.mutable_names()->clear_references();
  slot.write(as_bytes(record.SerializeAsString()), references);
}

template void save(Slot&, std::uint64_t, const SavedSetup&);
template void save(Slot&, std::uint64_t, const SavedFuseMount&);
template void save(Slot&, std::uint64_t, const SavedRequest&);
template void save(Slot&, std::uint64_t, const SavedNames&);
template void save(Slot&, std::uint64_t, const SavedNode&);
template void save(Slot&, std::uint64_t, const SavedFile&);
template void save(Slot&, std::uint64_t, const SavedListing&);
template void save(Slot&, std::uint64_t, const SavedHidden&);
template void save(Slot&, std::uint64_t, const SavedLocks&);
template void save(Slot&, std::uint64_t, const SavedLease&);
template void save(Slot&, std::uint64_t, const SavedModuleInode&);
template void save(Slot&, std::uint64_t, const SavedRename&);
template void save(Slot&, std::uint64_t, const SavedRepeat&);

Result<SavedState> read_state(Bytes bytes) {
  SW_ASSIGN(const StoreContents contents, read_store(bytes));
  SavedState state{.generation = contents.generation};
  for (const StoredRecord& stored : contents.records) {
    Record record;
    const bool parsed = stored.bytes.size() <= std::numeric_limits<int>::max() &&
                        record.ParseFromArray(stored.bytes.data(), static_cast<int>(stored.bytes.size()));
    if (!parsed || !is_valid(record)) return fail(Errc::kCorrupt, "the earlier daemon's state has a damaged record");
    add(state, record, stored.counter);
  }
  return state;
}

}  // namespace sw::handover
