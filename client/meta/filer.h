// The filer's interface, in our own types. GrpcFiler is the real one, and the simulator has a fake.
//
// FilerSet chooses which of several filers is in use, and FilerChannel makes one call to it. The filer's messages and
// error texts are translated here and go no further, and its version becomes FilerCapabilities.
//
// Questions and changes fail differently. A question is safe to repeat, so it is retried through an outage. A change
// is sent once, since after a lost answer only its caller can find out whether it was made.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "client/meta/capabilities.h"
#include "client/meta/entry.h"
#include "client/meta/id_map.h"
#include "client/meta/lock_service.h"
#include "client/meta/path.h"
#include "common/base/clock.h"
#include "common/base/host_port.h"
#include "common/base/result.h"
#include "common/seaweed/server_address.h"

namespace sw {

struct Env;

// Where new data goes. What is left empty is up to the filer's rules.
struct Placement {
  std::string collection;
  std::string replication;
  std::string disk_type;
  std::string data_center;

  bool operator==(const Placement&) const = default;
};

struct FilerOptions {
  std::vector<FilerAddress> addresses;  // all that may be used
  Duration retry_time{};
  Placement placement;
  Owners owners;
};

// In each bucket, where S3 keeps the parts of unfinished uploads.
inline constexpr std::string_view kUploadsDirectory = ".uploads";

// What the filer says of itself.
struct FilerSettings {
  std::string version;
  std::vector<HostPort> masters;  // HTTP addresses
  FilerPath buckets;              // each directory directly in it is a bucket
  bool encrypts = false;

  bool is_bucket(const FilerPath& directory) const { return !directory.is_root() && directory.parent() == buckets; }

  // The bucket that this directory is, or is in; the root if there is none.
  FilerPath bucket_of(FilerPath directory) const {
    while (!directory.is_root() && !is_bucket(directory)) directory = directory.parent();
    return directory;
  }
};

struct ListQuery {
  std::string after;
  std::string prefix;
  std::uint32_t limit = 1024;
  std::uint64_t enough_bytes = 4 * kMiB;  // the page ends with the entry that brings it to this
};

struct DirectoryPage {
  std::vector<Entry> entries;  // in name order
  bool more = false;
};

struct VolumeLocation {
  HostPort address;  // the volume server's HTTP address
  HostPort public_address;
  std::string data_center;
  std::optional<std::uint16_t> grpc_port;
  HostPort relay;  // the HTTP address of the filer in use, if that is known
};

// Permission to store one needle, good for a few seconds.
struct Assignment {
  FileId id;
  std::string name;  // the id as the token knows it
  std::string token;
  VolumeLocation location;
};

struct Capacity {
  std::uint64_t total_bytes = 0;
  std::uint64_t used_bytes = 0;
  std::uint64_t needles = 0;
};

// A change by another client: a create has no `before`, a delete no `after`, and a rename two different paths.
struct Event {
  struct Side {
    FilerPath path;
    Metadata metadata;
  };

  std::optional<Side> before;
  std::optional<Side> after;
};

// How far an event stream has come, and for how long that vouches for what is cached.
struct StreamProgress {
  WallTime reached;  // by the filer's clock

  // Between these two, and unless a later report says otherwise, the stream counts as up to date.
  Instant current_from;
  Instant current_until;
};

class EventListener {
 public:
  virtual ~EventListener() = default;
  virtual void on_event(const Event& event) = 0;

  // Before the first of these, the stream is not up to date.
  virtual void on_progress(const StreamProgress& progress) = 0;
};

// Assignments for needles that are each about `size` bytes long, which the master books against their volume.
struct AssignRequest {
  FilerPath path;              // of the file, by which the filer chooses the collection, replication and so on
  std::chrono::seconds ttl{};  // the file's; zero is for ever, whatever the rules say
  std::uint64_t size = 0;
  int count = 1;
};

// What reading and writing data needs of the filer. Each call makes one attempt, without waiting.
class VolumeLocator {
 public:
  virtual ~VolumeLocator() = default;

  // Of the filer in use. They change when that is upgraded, or when another takes over.
  virtual FilerCapabilities capabilities() const = 0;

  // A volume that no server holds just now is kUnavailable.
  virtual Result<std::vector<VolumeLocation>> locate(VolumeId volume) = 0;

  // At least one assignment and at most `wanted.count`. kReadOnly is final; kNoSpace may also mean a cluster that is
  // still starting.
  virtual Result<std::vector<Assignment>> assign(const AssignRequest& wanted) = 0;

  // Whether an assignment for one file in this directory would do for any other. The filer's rules can go by part of a
  // name.
  virtual bool places_alike(const FilerPath& directory) = 0;

  // Whether the manifests that the filer makes for this file are sure to be stored as assign() stores its data.
  virtual bool places_manifests_alike(const FilerPath& /*file*/, std::chrono::seconds /*ttl*/) { return true; }
};

// The filer, safe from any thread. kNotFound is only ever the filer's own word.
class Filer : public VolumeLocator, public LockService {
 public:
  virtual const FilerSettings& settings() const = 0;

  // Of the filer in use. Filers that share a store nearly always have the same.
  virtual std::int32_t store_signature() const = 0;

  // Whether no filer has answered lately, though asked. It does not wait.
  virtual bool is_down() const { return false; }

  // kReadOnly if every change of this path would be refused so. It goes by earlier answers, and does not wait.
  virtual Status check_writable(const FilerPath& /*path*/) { return {}; }

  // Questions wait for a filer that is away, up to the retry time and unless interrupted, and then say kUnavailable.

  virtual Result<Entry> lookup(const FilerPath& path) = 0;

  // Starts one attempt at a lookup, and returns what waits for its answer. That must be called, once.
  virtual std::function<Result<Entry>()> start_lookup(const FilerPath& path) = 0;

  // A missing directory looks empty.
  virtual Result<DirectoryPage> list(const FilerPath& directory, const ListQuery& query) = 0;

  // Has a remote-only file copied into the cluster.
  virtual Status fetch_remote(const FilerPath& path) = 0;

  // Of the collection, if one was chosen.
  virtual Result<Capacity> capacity() = 0;

  // The filer's clock, which all of its clients can agree on.
  virtual Result<WallTime> time() = 0;

  // The filer's key-value store. A missing key reads as empty, and writing empty removes it.
  virtual Result<std::string> read_value(std::string_view key) = 0;

  // Changes make one attempt and are never interrupted. After kUnavailable, the change may or may not have been made.
  // Entries are changed through a Transaction, which keeps other mounts away.

  // kExists if the name is taken. The filer does not check that the parent exists; the caller must.
  virtual Result<Entry> create(const FilerPath& path, const Entry& entry) = 0;

  // `entry` is an edited result of lookup(). Needles that it no longer lists are freed. kConflict if the filer notices
  // that somebody else has changed it meanwhile. Returns what was stored.
  virtual Result<Entry> update(const FilerPath& path, const Entry& entry) = 0;

  // Removes whatever is there, if anything, and frees its data. kNotEmpty for a directory with entries, but a bucket
  // may go with all that it holds.
  virtual Status remove(const FilerPath& path) = 0;

  // The same, but a directory goes with all that it holds.
  virtual Status remove_recursively(const FilerPath& path) { return remove(path); }

  // As remove, unless what is there has an mtime of a later second than `known`, or, where the filer compares on
  // delete, one of our mounts has changed it or put it there. False if nothing was removed, for whatever reason.
  virtual Result<bool> remove_if_unchanged(const FilerPath& path, const Metadata& known) = 0;

  // Removes a file's name and leaves its needles, for when another entry names them too.
  virtual Status remove_keeping_data(const FilerPath& path) = 0;

  // Replaces a file or an empty directory at `to`, and makes missing parents, even out of files. A directory with
  // entries at `to` is merged into by some filers, and refused by others. It is not one step: a failure can leave `to`
  // removed, both names made, or a directory's entries split between them.
  virtual Status rename(const FilerPath& from, const FilerPath& to) = 0;

  virtual Status write_value(std::string_view key, std::string_view value) = 0;

  // Passes on other clients' changes below `directory` that came after `since`, until the stream breaks or the thread
  // is interrupted. Returns why it ended. A change may be passed on more than once.
  virtual Error watch(const FilerPath& directory, WallTime since, EventListener& listener) = 0;
};

// Calls `visit`, which returns a Status, for each entry that `query` selects, until it fails. Names that no path can
// hold are passed over.
template <typename Visit>
Status for_each_entry(Filer& filer, const FilerPath& directory, ListQuery query, Visit visit) {
  for (bool more = true; more;) {
    SW_ASSIGN(const DirectoryPage page, filer.list(directory, query));
    for (const Entry& entry : page.entries) {
      query.after = entry.name;
      if (check_name(entry.name)) SW_TRY(visit(entry));
    }
    more = page.more;
  }
  return {};
}

// Nothing if the name is free. `store` is a Filer, or whatever else looks up as one does.
Result<std::optional<Entry>> find_entry(auto& store, const FilerPath& path) {
  Result<Entry> entry = store.lookup(path);
  if (entry.failed_with(Errc::kNotFound)) return std::optional<Entry>();
  SW_TRY(entry);
  return std::optional(*std::move(entry));
}

// kNotEmpty if the directory has entries.
inline Status check_empty(Filer& filer, const FilerPath& directory) {
  SW_ASSIGN(const auto page, filer.list(directory, {.limit = 1}));
  if (!page.entries.empty()) return fail(Errc::kNotEmpty, "{} is not empty", directory);
  return {};
}

// Makes one attempt to reach `first`, of a few seconds at most. kUnsupported means a gRPC server that is not a filer.
Result<std::unique_ptr<Filer>> connect_filer(const FilerAddress& first, FilerOptions options, Env& env);

}  // namespace sw
