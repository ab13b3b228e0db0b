// What the filer stores for one name, in our own types.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "client/meta/path.h"
#include "common/base/bytes.h"
#include "common/base/clock.h"
#include "common/base/result.h"
#include "common/seaweed/file_id.h"

namespace sw {

inline constexpr std::uint64_t kMaxFileSize = 0x7fff'ffff'ffff'ffff;

enum class FileKind : std::uint8_t { kRegular, kDirectory, kSymlink, kBlockDevice, kCharDevice, kFifo, kSocket };

struct Timestamp {
  std::int64_t seconds = 0;
  std::uint32_t nanoseconds = 0;

  static Timestamp of(WallTime time);
  auto operator<=>(const Timestamp&) const = default;
};

// A run of a file's bytes, kept from the first byte of one needle.
struct Chunk {
  FileId id;
  ByteRange range;          // in the file, in plain bytes; the needle may be longer
  std::int64_t stamp = 0;   // where chunks overlap, the larger stamp wins
  std::string cipher_key;   // empty if not encrypted
  bool compressed = false;  // a hint: an unmarked needle can be gzip too
  bool manifest = false;    // the needle holds more chunks
  bool s3_encrypted = false;
  bool even_if_freed = false;  // for reading an old version: a freed needle is there until its volume is vacuumed
  std::string etag;            // 16 bytes in base64; S3 builds a file's ETag from these

  // Tells apart two uses of one file id, which a restarted master can cause.
  std::uint64_t generation() const;

  // The S3 gateway refuses a file that has a size and no chunk, so one that is all hole gets a single zero byte, with
  // this stamp. To us it is part of the hole.
  static constexpr std::int64_t kAnchorStamp = 1;
  bool is_anchor() const { return stamp == kAnchorStamp && range.length == 1 && etag == "k7iFrf4NoInN9jSQT9WfcQ=="; }
};

// Where a file's bytes are.
struct Content {
  std::uint64_t size = 0;  // bytes that nothing below covers are zeros
  std::vector<Chunk> chunks;
  std::string inline_bytes;  // from offset 0
  bool remote_only = false;  // in cloud storage, and not yet copied into the cluster
  bool s3_encrypted = false;
  bool same_bytes = false;  // as the stored entry's, in other needles, so what describes them stays
  std::string damage;       // if not empty, why the chunk list can't be trusted; such a file can't be read

  // Equal for equal chunk lists, whatever their order.
  std::uint64_t fingerprint() const;

  // Less than the size only if there are holes.
  std::uint64_t stored_bytes() const;
};

// Tells a regular file from one that has replaced it. The inode number and the creation time do not: the filer carries
// them over to whatever is uploaded to the same path. Each field is 0 where there is none.
struct FileIdentity {
  // Given by the mount that creates the file, and then odd, or by the first that changes it, and then even.
  std::uint64_t id = 0;
  std::uint64_t upload = 0;        // a hash of the ETag that the file had when it was uploaded
  std::uint64_t first_needle = 0;  // the lowest key among its chunks
  bool uploaded = false;           // the entry is as an upload or a server's copy has left it, and so has no id

  static FileIdentity for_new_file();

  // For a directory that is made under its parent's lock. The id is even, since any client may drop it.
  static FileIdentity for_new_directory();

  // Whether `later`, with the same inode number and creation time, is still this file.
  bool continues_in(const FileIdentity& later) const;
};

struct Metadata {
  FileKind kind = FileKind::kRegular;
  std::uint16_t permissions = 0;  // 07777
  std::uint32_t uid = 0;
  std::uint32_t gid = 0;
  std::uint32_t device = 0;  // in the kernel's 32-bit encoding
  std::uint32_t links = 1;
  std::uint64_t inode = 0;   // chosen by a client: may be 0, and need not be unique
  std::int64_t created = 0;  // seconds
  Timestamp modified;
  Timestamp changed;
  Timestamp accessed;
  std::string symlink_target;
  std::string hard_link_id;
  std::string md5;
  std::map<std::string, std::string, std::less<>> xattrs;
  FileIdentity identity;
  std::chrono::seconds ttl{};                   // 0 for none
  WallTime sealed_at;                           // when it became write-once; the epoch if it has not
  std::int64_t retained_until = 0;              // the end of S3's retention, in seconds
  std::optional<bool> keeps_empty_directories;  // a bucket's policy, if one has been chosen
  bool outlives_contents = false;               // a directory that the filer leaves in its bucket when it is empty
  std::optional<FilerPath> displaced_from;      // hidden to make way for a rename that may not have happened

  // A number for each of a hard-linked file's latest links and renames, the oldest first. See Moves::note_new_name.
  static constexpr std::size_t kMaxNamings = 16;
  std::vector<std::uint64_t> namings;

  // The set-id bits that Linux clears when a file gets another owner, or is written to.
  std::uint16_t privileges() const {
    return kind == FileKind::kDirectory ? 0 : permissions & ((permissions & 010) != 0 ? 06000 : 04000);
  }
};

// An entry as the filer sent it, so that writing it back keeps all that we don't model.
struct StoredEntry;

// What S3 notes on the entries of a bucket with versioning.
struct Versioning {
  bool is_on = false;             // of a bucket; also once it has been suspended
  bool is_delete_marker = false;  // of a version
  std::string newest;             // of a directory of versions: the name of the current one
};

struct Entry {
  std::string name;
  Metadata metadata;
  Content content;
  std::shared_ptr<const StoredEntry> stored;  // null for a new entry, and in listings and events
  Versioning versioning;
};

// Tells two states of an entry apart, even if a client that keeps only whole seconds made them.
struct Version {
  Timestamp changed;
  std::uint64_t fingerprint = 0;

  static Version of(const Entry& entry) { return {entry.metadata.changed, entry.content.fingerprint()}; }
  bool operator==(const Version&) const = default;
};

// For an `earlier` that has a stored inode number.
inline bool is_same_object(const Metadata& earlier, const Metadata& later) {
  return later.inode == earlier.inode && earlier.identity.continues_in(later.identity);
}

// The id for a file that has none. Mounts that find it in the same state choose the same.
std::uint64_t initial_file_id(const Entry& entry);

// Whether two entries are what one has become after half a rename. Removing either would then free the other's data.
bool are_duplicates(const Entry& first, const Entry& second);

// SeaweedFS writes 10,000 members, of about 100 bytes.
inline constexpr std::size_t kMaxManifestMembers = 100'000;

// The chunks that a manifest needle lists, given its plain bytes.
Result<std::vector<Chunk>> parse_manifest(Bytes bytes);
std::string encode_manifest(std::span<const Chunk> members);

}  // namespace sw
