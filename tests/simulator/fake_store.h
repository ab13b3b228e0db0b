#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <set>

#include "client/meta/entry_codec.h"
#include "client/meta/filer.h"
#include "common/base/mutex.h"
#include "tests/unit/daemon/fake_cluster.h"

namespace sw::sim {

// A filer with its store and its volume servers, in memory. Like the real one, it takes several steps for a call, and
// others can come between them. filer_contract_test.cc holds it to what the real ones do. Safe from any thread.
class FakeStore {
 public:
  enum class Release { kOldest, kCurrent };

  // Who has made a change. A client does not hear of its own.
  enum class Client : std::uint32_t {};

  struct Logged {
    WallTime time;
    Client client{};
    Event event;
  };

  // `between_steps` is called where another call could come between, with nothing locked.
  FakeStore(Release release, Duration deletion_delay, std::function<void()> between_steps = [] {});

  FilerCapabilities capabilities() const;
  HttpClient& volumes();
  Client new_client();
  Assignment assign();

  // These are as in Filer.
  Result<Entry> lookup(const FilerPath& path);
  DirectoryPage list(const FilerPath& directory, const ListQuery& query);
  Result<Entry> create(Client client, const FilerPath& path, const Entry& entry);
  Result<Entry> update(Client client, const FilerPath& path, const Entry& entry);
  Result<bool> remove(Client client, const FilerPath& path, bool frees_data, const Metadata* expected = nullptr);
  std::string read_value(std::string_view key);
  void write_value(std::string_view key, std::string_view value);
  Result<LockAnswer> try_lock(const LockRequest& request);

  // kUnavailable if it is cut off, which happens after it has written to the store `writes` times.
  Status rename(Client client, const FilerPath& from, const FilerPath& to, std::size_t writes = SIZE_MAX);

  // The first change after `since`, for which it waits up to `timeout` or an interrupt.
  std::optional<Logged> next_event(WallTime since, Duration timeout);

 private:
  class PathLock;

  struct Lock {
    std::string token;
    std::string previous_token;
    std::string owner;
    WallTime ends;
  };

  struct Renaming {
    std::size_t writes_left = 0;
    std::vector<Event> events;
    std::vector<Chunk> garbage;
  };

  void step() SW_REQUIRES(mutex_);
  std::optional<Entry> find(const FilerPath& path) const SW_REQUIRES(mutex_);
  std::vector<Entry> children(const FilerPath& directory) const SW_REQUIRES(mutex_);
  Entry put(const FilerPath& path, filer_pb::Entry message) SW_REQUIRES(mutex_);
  Status erase(const FilerPath& path, bool drops_link) SW_REQUIRES(mutex_);
  void drop_link(const std::string& id) SW_REQUIRES(mutex_);
  void make_parents(const FilerPath& path) SW_REQUIRES(mutex_);
  Status move(const FilerPath& from, const Entry& entry, const FilerPath& to, Renaming& renaming) SW_REQUIRES(mutex_);
  void free_later(const std::vector<Chunk>& chunks, const Content& kept = {}) SW_REQUIRES(mutex_);
  void publish(Client client, Event event) SW_REQUIRES(mutex_);

  const Release release_;
  const Duration deletion_delay_;
  const std::function<void()> between_steps_;
  testing::FakeVolumes volumes_;

  Mutex mutex_;
  std::map<std::pair<FilerPath, std::string>, Entry> entries_ SW_GUARDED_BY(mutex_);  // by directory and name
  std::map<std::string, Entry> link_records_ SW_GUARDED_BY(mutex_);
  std::map<std::string, std::string, std::less<>> values_ SW_GUARDED_BY(mutex_);
  std::map<std::string, Lock, std::less<>> locks_ SW_GUARDED_BY(mutex_);
  std::deque<std::pair<Instant, FileId>> removed_ SW_GUARDED_BY(mutex_);
  std::vector<Logged> log_ SW_GUARDED_BY(mutex_);
  std::set<FilerPath> locked_paths_ SW_GUARDED_BY(mutex_);
  std::uint64_t last_number_ SW_GUARDED_BY(mutex_) = 0;
  std::condition_variable_any logged_;
  std::condition_variable_any unlocked_;
};

}  // namespace sw::sim
