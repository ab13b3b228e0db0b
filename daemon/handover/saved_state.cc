#include "daemon/handover/saved_state.h"

#include <concepts>

namespace sw::handover {
namespace {

constexpr std::uint8_t kFileKinds = 7;
constexpr std::uint8_t kOutcomes = 4;
constexpr std::uint8_t kRepeatStages = 4;
constexpr std::uint64_t kEndOfFile = std::uint64_t{1} << 63;

template <typename T>
concept Composite = requires(T& value) { T::fields(value); };

class Writer {
 public:
  explicit Writer(std::string& out) : out_(out) {}

  void put(std::uint64_t number) {
    for (; number >= 0x80; number >>= 7) out_ += static_cast<char>(number | 0x80);
    out_ += static_cast<char>(number);
  }
  void put(const std::string& text) {
    put(text.size());
    out_ += text;
  }
  template <typename T>
  void put(const std::vector<T>& list) {
    put(list.size());
    for (const T& item : list) put(item);
  }
  template <Composite T>
  void put(const T& record) {
    std::apply([this](const auto&... field) { (this->put(field), ...); }, T::fields(record));
  }

 private:
  std::string& out_;
};

// Each call is false if the bytes don't hold such a value.
class Reader {
 public:
  explicit Reader(Bytes bytes) : rest_(as_text(bytes)) {}

  bool at_end() const { return rest_.empty(); }

  template <std::unsigned_integral T>
  bool get(T& value) {
    std::uint64_t number = 0;
    for (unsigned shift = 0; shift < 64 && !rest_.empty(); shift += 7) {
      const auto byte = static_cast<unsigned char>(rest_.front());
      rest_.remove_prefix(1);
      number |= std::uint64_t{byte & 0x7fU} << shift;
      if (byte >= 0x80) continue;
      value = static_cast<T>(number);
      return number == static_cast<std::uint64_t>(value);
    }
    return false;
  }
  bool get(std::string& text) {
    std::size_t size = 0;
    if (!get(size) || size > rest_.size()) return false;
    text = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return true;
  }
  template <typename T>
  bool get(std::vector<T>& list) {
    std::size_t count = 0;
    if (!get(count)) return false;
    while (list.size() < count) {
      if (!get(list.emplace_back())) return false;
    }
    return true;
  }
  template <Composite T>
  bool get(T& record) {
    return std::apply([this](auto&... field) { return (this->get(field) && ...); }, T::fields(record));
  }

 private:
  std::string_view rest_;
};

template <typename Record, std::size_t index = 0>
constexpr std::size_t type_number() {
  using Table = std::tuple_element_t<index, decltype(SavedState().tables())>;
  if constexpr (std::is_same_v<Table, SavedState::Table<Record>&>) {
    return index;
  } else {
    return type_number<Record, index + 1>();
  }
}

bool is_valid(const SavedNode& node) {
  return node.kind < kFileKinds;
}
bool is_valid(const SavedFile& file) {
  return std::ranges::all_of(file.transfers, [](const SavedFile::Transfer& transfer) {
    return transfer.outcome < kOutcomes && transfer.began < kEndOfFile;
  });
}
bool is_valid(const SavedLocks& file) {
  return std::ranges::all_of(file.locks, [](const SavedLocks::Lock& lock) {
    return lock.offset < kEndOfFile && lock.length > 0 && lock.length <= kEndOfFile - lock.offset;
  });
}
bool is_valid(const SavedRepeat& repeat) {
  return repeat.stage < kRepeatStages && repeat.refused_at < kEndOfFile / 2 && repeat.found_at < kEndOfFile / 2;
}
bool is_valid(const auto& /*record*/) {
  return true;
}

template <typename Record>
bool read_into(SavedState::Table<Record>& table, Reader& reader, [[maybe_unused]] std::uint64_t counter) {
  std::uint64_t key = 0;
  Record record;
  if (!reader.get(key) || !reader.get(record) || !reader.at_end() || !is_valid(record)) return false;
  if constexpr (std::is_same_v<Record, SavedNames>) record.references = counter;
  table.insert_or_assign(key, std::move(record));
  return true;
}

}  // namespace

template <typename Record>
void save(Slot& slot, std::uint64_t key, const Record& record) {
  if (!slot.has_store()) return;
  std::string bytes;
  bytes.reserve(128);
  Writer writer(bytes);
  writer.put(type_number<Record>());
  writer.put(key);
  writer.put(record);
  if constexpr (std::is_same_v<Record, SavedNames>) {
    slot.write(as_bytes(bytes), record.references);
  } else {
    slot.write(as_bytes(bytes));
  }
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
    Reader reader(stored.bytes);
    std::size_t type = 0;
    std::size_t index = 0;
    const auto read_into_its_table = [&](auto&... table) {
      return ((index++ == type && read_into(table, reader, stored.counter)) || ...);
    };
    if (!reader.get(type) || !std::apply(read_into_its_table, state.tables())) {
      return fail(Errc::kCorrupt, "the earlier daemon's state has a damaged record");
    }
  }
  return state;
}

}  // namespace sw::handover
