#include "client/meta/entry_codec.h"

#include <fmt/format.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include <array>
#include <limits>
#include <ranges>
#include <sstream>
#include <unordered_map>
#include <utility>

#include "client/meta/acl.h"
#include "common/base/hash.h"
#include "common/base/parse.h"

namespace sw {
namespace {

constexpr std::string_view kXattrPrefix = "xattr-";
constexpr const char* kS3EtagKey = "Seaweed-X-Amz-ETag";
constexpr const char* kS3RetentionKey = "Seaweed-X-Amz-Retention-Until-Date";
constexpr const char* kEmptyDirectoriesKey = "Seaweed-X-Amz-Allow-Empty-Folders";
constexpr const char* kVersioningKey = "Seaweed-X-Amz-Versioning";
constexpr const char* kDeleteMarkerKey = "Seaweed-X-Amz-Delete-Marker";
constexpr const char* kNewestVersionKey = "Seaweed-X-Amz-Latest-Version-File-Name";

// Go's zero time, in seconds. The filer sends it as the ctime of an entry that it has made itself.
constexpr std::int64_t kGoZeroTime = -62'135'596'800;

// What we add to an entry. Each value starts with its format's version; the S3 gateway hides keys with this prefix.
constexpr const char* kTimesKey = "x-seaweedfs-vfs-times";  // "1", then seconds and nanoseconds of mtime, ctime, atime
constexpr const char* kDisplacedKey = "x-seaweedfs-vfs-displaced";  // "1 ", then a path
constexpr const char* kIdentityKey = "x-seaweedfs-vfs-id";          // "1", then a FileIdentity's id and upload, in hex
constexpr const char* kNamingKey = "x-seaweedfs-vfs-naming";        // "1", then Metadata::namings, in hex
constexpr const char* kAccessKey = "x-seaweedfs-vfs-access";  // "1": a mount has set the mode or owner of what S3 made

// Lower-case prefixes of the keys that describe a file's bytes, and that nothing refreshes when those change.
constexpr std::array kDigestKeys = {
    "seaweed-x-amz-etag", "x-seaweedfs-checksum", "x-seaweedfs-multipart-",      "x-amz-checksum",
    "content-md5",        "content-encoding",     "x-amz-decoded-content-length"};

// The filer removes an empty directory from a bucket unless it has a MIME type.
constexpr const char* kDirectoryMime = "httpd/unix-directory";

// What the filer gives the directories that it makes for an object's key.
constexpr std::uint16_t kImpliedDirectoryMode = 0771;

// Go's os.FileMode, in order of precedence: Go marks a character device with the block device's bit as well.
constexpr std::array<std::pair<FileKind, std::uint32_t>, 6> kKindBits = {{
    {FileKind::kDirectory, 1U << 31},
    {FileKind::kSymlink, 1U << 27},
    {FileKind::kCharDevice, 1U << 21},
    {FileKind::kBlockDevice, 1U << 26},
    {FileKind::kFifo, 1U << 25},
    {FileKind::kSocket, 1U << 24},
}};

// Go's own set-uid, set-gid and sticky bits. `weed mount` uses the POSIX ones.
constexpr std::array<std::pair<std::uint32_t, std::uint32_t>, 3> kGoSpecialBits = {
    {{1U << 23, 04000}, {1U << 22, 02000}, {1U << 20, 01000}}};

// Any of these on an entry means that only the S3 gateway can decrypt it, whatever its chunks say.
constexpr std::array kS3EncryptionKeys = {"x-seaweedfs-sse-c-iv", "X-Amz-Server-Side-Encryption-Customer-Algorithm",
                                          "x-seaweedfs-sse-s3-key", "x-seaweedfs-sse-kms-key"};

constexpr int kMaxManifestMemberLength = 64 * kKiB;

FileKind decode_kind(const filer_pb::Entry& message) {
  if (message.is_directory()) return FileKind::kDirectory;
  for (const auto& [kind, bit] : kKindBits) {
    if ((message.attributes().file_mode() & bit) != 0) return kind;
  }
  return FileKind::kRegular;
}

std::uint16_t decode_permissions(std::uint32_t mode) {
  std::uint32_t permissions = mode & 07777;
  for (const auto& [go_bit, posix_bit] : kGoSpecialBits) {
    if ((mode & go_bit) != 0) permissions |= posix_bit;
  }
  return static_cast<std::uint16_t>(permissions);
}

Timestamp decode_time(std::int64_t seconds, std::int32_t nanoseconds) {
  return {seconds, nanoseconds > 0 && nanoseconds < 1'000'000'000 ? static_cast<std::uint32_t>(nanoseconds) : 0};
}

Result<Chunk> decode_chunk(const filer_pb::FileChunk& message) {
  const auto offset = static_cast<std::uint64_t>(message.offset());
  if (offset > kMaxFileSize || message.size() > kMaxFileSize - offset) {
    return fail(Errc::kCorrupt, "a chunk claims {} bytes at offset {}", message.size(), message.offset());
  }
  Chunk chunk{.range = {offset, message.size()},
              .stamp = message.modified_ts_ns(),
              .cipher_key = message.cipher_key(),
              .compressed = message.is_compressed(),
              .manifest = message.is_chunk_manifest(),
              .s3_encrypted = message.sse_type() != filer_pb::NONE,
              .etag = message.e_tag()};
  if (message.has_fid()) {
    const filer_pb::FileId& id = message.fid();
    chunk.id = {VolumeId{id.volume_id()}, NeedleId{id.file_key()}, Cookie{id.cookie()}};
  } else {
    const auto id = FileId::parse(message.file_id());
    if (!id) return Error{Errc::kCorrupt, id.error().message};
    chunk.id = *id;
  }
  return chunk;
}

Content decode_content(const filer_pb::Entry& message) {
  Content content{.inline_bytes = message.content()};
  content.size =
      std::max<std::uint64_t>(std::min(message.attributes().file_size(), kMaxFileSize), content.inline_bytes.size());
  content.chunks.reserve(static_cast<std::size_t>(message.chunks_size()));
  for (const filer_pb::FileChunk& listed : message.chunks()) {
    auto chunk = decode_chunk(listed);
    if (!chunk) {
      content.damage = chunk.error().message;
      continue;
    }
    content.size = std::max(content.size, chunk->range.end());
    content.s3_encrypted |= chunk->s3_encrypted;
    content.chunks.push_back(*std::move(chunk));
  }
  for (const char* key : kS3EncryptionKeys) content.s3_encrypted |= message.extended().contains(key);
  if (message.chunks().empty() && content.inline_bytes.empty() && message.remote_entry().remote_size() > 0) {
    content.remote_only = true;
    content.size = static_cast<std::uint64_t>(message.remote_entry().remote_size());
  }
  return content;
}

std::string_view extended_value(const filer_pb::Entry& message, const std::string& key) {
  const auto found = message.extended().find(key);
  return found == message.extended().end() ? std::string_view() : found->second;
}

// The mtime, ctime and atime under our key, if there are any.
std::optional<std::array<Timestamp, 3>> decode_times_key(std::string_view text) {
  if (text.empty()) return std::nullopt;
  std::istringstream words{std::string(text)};
  int version = 0;
  words >> version;
  std::array<Timestamp, 3> times;
  for (Timestamp& time : times) {
    std::int32_t nanoseconds = 0;
    words >> time.seconds >> nanoseconds;
    time = decode_time(time.seconds, nanoseconds);
  }
  return words && version == 1 ? std::optional(times) : std::nullopt;
}

// Filers differ in which times they store, and show the mtime in place of one that an entry lacks. So our key fills in
// whatever the entry itself does not tell, for as long as no other client has changed the mtime.
void decode_times(const filer_pb::Entry& message, Metadata& metadata) {
  const filer_pb::FuseAttributes& attributes = message.attributes();
  const Timestamp modified = decode_time(attributes.mtime(), attributes.mtime_ns());
  const auto ours = decode_times_key(extended_value(message, kTimesKey));
  const bool ours_hold =
      ours && ours->front().seconds == modified.seconds && (modified.nanoseconds == 0 || ours->front() == modified);
  const auto [fine_modified, changed, accessed] = ours_hold ? *ours : std::array{modified, modified, modified};
  const auto stored_or = [&](Timestamp stored, Timestamp otherwise) {
    return stored.seconds == 0 || stored.seconds == kGoZeroTime || stored == modified ? otherwise : stored;
  };
  metadata.modified = fine_modified;
  metadata.changed = stored_or(decode_time(attributes.ctime(), attributes.ctime_ns()), changed);
  metadata.accessed = stored_or(decode_time(attributes.atime(), attributes.atime_ns()), accessed);
}

// Whether the entry's last writer was no mount. A server's copy brings its source's keys along, so those don't tell.
// But a mount gives the ctime nanoseconds where the filer stores any, and stamps its chunks.
bool is_uploaded(const filer_pb::Entry& message, const Content& content) {
  const filer_pb::FuseAttributes& attributes = message.attributes();
  const bool stores_fine_times = attributes.ctime() != 0;
  const auto ours = decode_times_key(extended_value(message, kTimesKey));
  const bool left_by_us = ours && ours->front().seconds == attributes.mtime() &&
                          (!stores_fine_times || std::cmp_equal(ours->front().nanoseconds, attributes.mtime_ns()));
  if (left_by_us || message.has_remote_entry()) return false;
  const auto unstamped = [](const Chunk& chunk) { return chunk.stamp == 0 && !chunk.manifest; };
  if (!content.chunks.empty() && std::ranges::all_of(content.chunks, unstamped)) return true;
  return stores_fine_times && attributes.ctime_ns() == 0 && (!ours || message.extended().contains(kS3EtagKey));
}

// Empty where there is none that an upload has set. An append by HTTP can change the MD5 of a file that has an id.
std::string upload_etag(const filer_pb::Entry& message, bool has_id) {
  const std::string_view etag = extended_value(message, kS3EtagKey);
  const bool made_for_holes = etag.ends_with("-1") && message.extended().contains(kTimesKey);
  if (!etag.empty()) return made_for_holes ? "" : std::string(etag);
  return has_id ? "" : fmt::format("{:02x}", fmt::join(as_bytes(message.attributes().md5()), ""));
}

FileIdentity decode_identity_key(const filer_pb::Entry& message) {
  const std::string_view text = extended_value(message, kIdentityKey);
  const std::size_t space = text.rfind(' ');
  if (!text.starts_with("1 ") || space <= 1) return {};
  return {.id = parse_digits(text.substr(2, space - 2), 16).value_or(0),
          .upload = parse_digits(text.substr(space + 1), 16).value_or(0)};
}

FileIdentity decode_identity(const filer_pb::Entry& message, const Content& content) {
  FileIdentity identity = is_uploaded(message, content) ? FileIdentity{.uploaded = true} : decode_identity_key(message);
  if (const std::string etag = upload_etag(message, identity.id != 0); !etag.empty())
    identity.upload = stable_hash(etag);
  const auto key = [](const Chunk& chunk) { return raw(chunk.id.needle); };
  if (!content.chunks.empty()) identity.first_needle = key(*std::ranges::min_element(content.chunks, {}, key));
  return identity;
}

struct Access {
  std::uint16_t permissions = 0;
  std::uint32_t uid = 0;
  std::uint32_t gid = 0;

  bool operator==(const Access&) const = default;
};

// An object as S3 wrote it, or a directory that the filer made for its key.
bool has_access_from_s3(const filer_pb::Entry& message) {
  if (message.extended().contains(kAccessKey)) return false;
  if (!message.is_directory()) {
    // An upload in one part has an ETag like the one that we make for holes, which ends in the file's size.
    const std::string_view etag = extended_value(message, kS3EtagKey);
    return !etag.empty() && !etag.ends_with(fmt::format("{:016x}-1", message.attributes().file_size()));
  }
  return decode_permissions(message.attributes().file_mode()) == kImpliedDirectoryMode &&
         !message.extended().contains(kIdentityKey);
}

Access decode_access(const filer_pb::Entry& message, const Owners& owners) {
  const filer_pb::FuseAttributes& attributes = message.attributes();
  const ObjectAccess chosen = has_access_from_s3(message) ? owners.objects : ObjectAccess();
  return {(message.is_directory() ? chosen.directory_mode : chosen.file_mode)
              .value_or(decode_permissions(attributes.file_mode())),
          chosen.uid.value_or(owners.users.to_local(attributes.uid())),
          chosen.gid.value_or(owners.groups.to_local(attributes.gid()))};
}

// An ACL names users and groups, as an entry does. Any other value stays as it is.
std::string translate_xattr(std::string_view name, const std::string& value, const Owners& owners,
                            std::uint32_t (IdMap::*translate)(std::uint32_t) const) {
  auto acl = is_acl(name) ? Acl::parse(value) : Error{};
  if (!acl) return value;
  acl->translate_ids(std::bind_front(translate, &owners.users), std::bind_front(translate, &owners.groups));
  return acl->bytes();
}

Metadata decode_metadata(const filer_pb::Entry& message, const Owners& owners) {
  const filer_pb::FuseAttributes& attributes = message.attributes();
  const Access access = decode_access(message, owners);
  Metadata metadata{.kind = decode_kind(message),
                    .permissions = access.permissions,
                    .uid = access.uid,
                    .gid = access.gid,
                    .device = attributes.rdev(),
                    .inode = attributes.inode(),
                    .created = attributes.crtime(),
                    .symlink_target = attributes.symlink_target(),
                    .md5 = attributes.md5(),
                    .ttl = std::chrono::seconds(attributes.ttl_sec()),
                    .sealed_at = WallTime(std::chrono::nanoseconds(message.worm_enforced_at_ts_ns())),
                    .retained_until = static_cast<std::int64_t>(std::min<std::uint64_t>(
                        parse_digits(extended_value(message, kS3RetentionKey)).value_or(0), INT64_MAX))};
  decode_times(message, metadata);
  metadata.outlives_contents = message.is_directory() && !attributes.mime().empty();
  if (const auto policy = trim(extended_value(message, kEmptyDirectoriesKey)); !policy.empty()) {
    metadata.keeps_empty_directories = lowercase(policy) == "true";
  }
  if (const auto origin = extended_value(message, kDisplacedKey); origin.starts_with("1 /")) {
    if (const auto path = FilerPath::parse(origin.substr(2))) metadata.displaced_from = *path;
  }
  if (metadata.kind != FileKind::kDirectory && !message.hard_link_id().empty()) {
    metadata.hard_link_id = message.hard_link_id();
    metadata.links = static_cast<std::uint32_t>(std::max(message.hard_link_counter(), 1));
    if (const auto naming = extended_value(message, kNamingKey); naming.starts_with("1 ")) {
      for (const std::string& word : split_list(naming.substr(2), ' ') | std::views::take(Metadata::kMaxNamings)) {
        metadata.namings.push_back(parse_digits(word, 16).value_or(0));
      }
    }
  }
  for (const auto& [key, value] : message.extended()) {
    if (!key.starts_with(kXattrPrefix)) continue;
    const std::string name = key.substr(kXattrPrefix.size());
    metadata.xattrs.emplace(name, translate_xattr(name, value, owners, &IdMap::to_local));
  }
  return metadata;
}

std::string encode_times_key(const Metadata& metadata) {
  const auto& [modified, changed, accessed] = std::tie(metadata.modified, metadata.changed, metadata.accessed);
  return fmt::format("1 {} {} {} {} {} {}", modified.seconds, modified.nanoseconds, changed.seconds,
                     changed.nanoseconds, accessed.seconds, accessed.nanoseconds);
}

void encode_times(const Metadata& metadata, filer_pb::Entry& message) {
  const auto& [modified, changed, accessed] = std::tie(metadata.modified, metadata.changed, metadata.accessed);
  filer_pb::FuseAttributes& attributes = *message.mutable_attributes();
  attributes.set_crtime(metadata.created);
  attributes.set_mtime(modified.seconds);
  attributes.set_mtime_ns(static_cast<std::int32_t>(modified.nanoseconds));
  attributes.set_ctime(changed.seconds);
  attributes.set_ctime_ns(static_cast<std::int32_t>(changed.nanoseconds));
  attributes.set_atime(accessed.seconds);
  attributes.set_atime_ns(static_cast<std::int32_t>(accessed.nanoseconds));
  (*message.mutable_extended())[kTimesKey] = encode_times_key(metadata);
}

template <typename Matches>
void erase_extended(filer_pb::Entry& message, Matches matches) {
  auto& extended = *message.mutable_extended();
  for (auto at = extended.begin(); at != extended.end();) at = matches(at->first) ? extended.erase(at) : std::next(at);
}

void encode_access(const Metadata& metadata, const Owners& owners, filer_pb::Entry& message) {
  filer_pb::FuseAttributes& attributes = *message.mutable_attributes();
  const auto* const kind = std::ranges::find(kKindBits, metadata.kind, &decltype(kKindBits)::value_type::first);
  attributes.set_file_mode(metadata.permissions | (kind == kKindBits.end() ? 0 : kind->second));
  message.set_is_directory(metadata.kind == FileKind::kDirectory);
  // An id outside the map may look like one inside it, so an owner that was not changed is not mapped back.
  if (owners.users.to_local(attributes.uid()) != metadata.uid || attributes.crtime() == 0) {
    attributes.set_uid(owners.users.to_filer(metadata.uid));
  }
  if (owners.groups.to_local(attributes.gid()) != metadata.gid || attributes.crtime() == 0) {
    attributes.set_gid(owners.groups.to_filer(metadata.gid));
  }
}

void encode_metadata(const Metadata& metadata, const Owners& owners, filer_pb::Entry& message) {
  filer_pb::FuseAttributes& attributes = *message.mutable_attributes();
  attributes.set_rdev(metadata.device);
  attributes.set_inode(metadata.inode);
  attributes.set_symlink_target(metadata.symlink_target);
  attributes.set_ttl_sec(static_cast<std::int32_t>(metadata.ttl.count()));
  if (!metadata.hard_link_id.empty()) {
    message.set_hard_link_id(metadata.hard_link_id);
    message.set_hard_link_counter(static_cast<std::int32_t>(metadata.links));
  }
  message.set_worm_enforced_at_ts_ns(metadata.sealed_at.time_since_epoch().count());
  encode_times(metadata, message);

  erase_extended(message, [&](const std::string& key) {
    return key.starts_with(kXattrPrefix) ? !metadata.xattrs.contains(key.substr(kXattrPrefix.size()))
                                         : key == kDisplacedKey;
  });
  auto& extended = *message.mutable_extended();
  for (const auto& [name, value] : metadata.xattrs) {
    std::string& stored = extended[std::string(kXattrPrefix) + name];
    if (translate_xattr(name, stored, owners, &IdMap::to_local) == value) continue;
    stored = translate_xattr(name, value, owners, &IdMap::to_filer);
  }
  if (metadata.displaced_from) extended[kDisplacedKey] = "1 " + metadata.displaced_from->str();
  if (!metadata.namings.empty()) extended[kNamingKey] = fmt::format("1 {:x}", fmt::join(metadata.namings, " "));
  if (const FileIdentity& identity = metadata.identity; identity.id != 0) {
    extended[kIdentityKey] = fmt::format("1 {:x} {:x}", identity.id, identity.upload);
  }
  if (metadata.keeps_empty_directories.value_or(false)) extended[kEmptyDirectoriesKey] = "true";
}

// `known` has the fields of a chunk that we don't model, such as where it was replicated from.
void encode_chunk(const Chunk& chunk, const filer_pb::FileChunk* known, filer_pb::FileChunk& message) {
  if (known != nullptr) message = *known;
  message.set_file_id(chunk.id.str());
  message.mutable_fid()->set_volume_id(raw(chunk.id.volume));
  message.mutable_fid()->set_file_key(raw(chunk.id.needle));
  message.mutable_fid()->set_cookie(raw(chunk.id.cookie));
  message.set_offset(static_cast<std::int64_t>(chunk.range.offset));
  message.set_size(chunk.range.length);
  message.set_modified_ts_ns(chunk.stamp);
  message.set_e_tag(chunk.etag);
  message.set_cipher_key(chunk.cipher_key);
  message.set_is_compressed(chunk.compressed);
  message.set_is_chunk_manifest(chunk.manifest);
}

void encode_content(const Content& content, filer_pb::Entry& message) {
  google::protobuf::RepeatedPtrField<filer_pb::FileChunk> before;
  before.Swap(message.mutable_chunks());
  std::unordered_map<FileId, const filer_pb::FileChunk*> known;
  std::map<std::pair<std::uint64_t, std::int64_t>, const filer_pb::FileChunk*> originals;  // by offset and stamp
  for (const filer_pb::FileChunk& listed : before) {
    const auto chunk = decode_chunk(listed);
    if (chunk) known.emplace(chunk->id, &listed);
    if (chunk && content.same_bytes) originals.emplace(std::pair(chunk->range.offset, chunk->stamp), &listed);
  }
  for (const Chunk& chunk : content.chunks) {
    const filer_pb::FileChunk* stored = known[chunk.id];
    if (stored == nullptr && content.same_bytes) stored = originals[{chunk.range.offset, chunk.stamp}];
    encode_chunk(chunk, stored, *message.add_chunks());
  }
  if (content.same_bytes) return;
  message.set_content(content.inline_bytes);
  message.mutable_attributes()->set_file_size(content.size);

  message.clear_remote_entry();
  message.mutable_attributes()->clear_md5();
  erase_extended(message, [](const std::string& key) {
    return std::ranges::any_of(kDigestKeys,
                               [name = lowercase(key)](const char* prefix) { return name.starts_with(prefix); });
  });
  // An ETag built from the chunks is blind to holes, and one without a dash would be taken for the file's MD5.
  const bool digests_known =
      std::ranges::none_of(content.chunks, [](const Chunk& chunk) { return chunk.etag.empty(); });
  if (content.stored_bytes() < content.size || !digests_known) {
    (*message.mutable_extended())[kS3EtagKey] = fmt::format("{:016x}{:016x}-1", content.fingerprint(), content.size);
  }
}

}  // namespace

Entry decode_entry(const filer_pb::Entry& message, const Owners& owners) {
  Entry entry{message.name(), decode_metadata(message, owners), decode_content(message)};
  if (entry.metadata.kind == FileKind::kRegular) entry.metadata.identity = decode_identity(message, entry.content);
  if (entry.metadata.kind == FileKind::kDirectory) {
    entry.metadata.identity = decode_identity_key(message);
    entry.versioning = {.is_on = !extended_value(message, kVersioningKey).empty(),
                        .newest = std::string(extended_value(message, kNewestVersionKey))};
  }
  entry.versioning.is_delete_marker = extended_value(message, kDeleteMarkerKey) == "true";
  return entry;
}

Entry decode_and_keep(filer_pb::Entry&& message, const Owners& owners, bool from_create) {
  Entry entry = decode_entry(message, owners);
  entry.stored =
      std::make_shared<const StoredEntry>(StoredEntry{std::move(message), entry.content.fingerprint(), from_create});
  return entry;
}

filer_pb::Entry encode_entry(const Entry& entry, std::string_view name, const Owners& owners) {
  filer_pb::Entry message = entry.stored ? entry.stored->message : filer_pb::Entry();
  message.set_name(std::string(name));
  const Metadata& metadata = entry.metadata;
  const bool new_chunks = !entry.stored || entry.stored->fingerprint != entry.content.fingerprint();
  // What this mount's options show for S3's entry is stored only with a change of that, or of the bytes.
  const bool from_s3 = has_access_from_s3(message);
  const bool same_access = decode_access(message, owners) == Access{metadata.permissions, metadata.uid, metadata.gid};
  if (from_s3 && !same_access) (*message.mutable_extended())[kAccessKey] = "1";
  if (!from_s3 || !same_access || (new_chunks && !entry.content.same_bytes)) encode_access(metadata, owners, message);
  encode_metadata(metadata, owners, message);
  const bool is_kept =
      entry.metadata.kind == FileKind::kDirectory && (!entry.stored || entry.metadata.outlives_contents);
  if (is_kept && message.attributes().mime().empty()) message.mutable_attributes()->set_mime(kDirectoryMime);
  if (new_chunks) encode_content(entry.content, message);
  return message;
}

void expect_unchanged(const Entry& entry, FilerCapabilities filer, filer_pb::UpdateEntryRequest& request) {
  const filer_pb::Entry& before = entry.stored->message;
  auto& expected = *request.mutable_expected_extended();
  expected = before.extended();
  // Every change of ours alters the times, and an S3 upload sets the ETag. An empty value expects none.
  for (const char* key : {kTimesKey, kIdentityKey, kS3EtagKey}) expected[key] = extended_value(before, key);
  if (!filer.compares_chunks) return;
  filer_pb::WriteCondition::Clause& clause = *request.mutable_condition()->add_clauses();
  // An entry that was never looked up may be old, so the mode and the owner must be unchanged too.
  if (filer.compares_entries && entry.stored->from_create) {
    clause.set_kind(filer_pb::WriteCondition::IF_ENTRY_EQUAL);
    *clause.mutable_expected_entry() = before;
    return;
  }
  clause.set_kind(filer_pb::WriteCondition::IF_CHUNKS_EQUAL);
  for (const filer_pb::FileChunk& listed : before.chunks()) {
    const auto chunk = decode_chunk(listed);
    clause.add_fids(listed.file_id().empty() && chunk ? chunk->id.str() : listed.file_id());
  }
}

void expect_unchanged(const Metadata& known, FilerCapabilities filer, filer_pb::DeleteEntryRequest& request) {
  request.set_if_not_modified_after(known.modified.seconds);
  if (!filer.compares_on_delete) return;
  // Our every change, link and rename of a file gives it an id and a new ctime.
  (*request.mutable_expected_extended())[kTimesKey] = known.identity.id == 0 ? "" : encode_times_key(known);
}

// Like the filer's own, it names each needle only once.
std::string encode_manifest(std::span<const Chunk> members) {
  filer_pb::FileChunkManifest manifest;
  for (const Chunk& member : members) {
    filer_pb::FileChunk& message = *manifest.add_chunks();
    encode_chunk(member, nullptr, message);
    message.clear_file_id();
  }
  return manifest.SerializeAsString();
}

// One member at a time: parsed whole, two bytes of input could take a hundred of memory.
Result<std::vector<Chunk>> parse_manifest(Bytes bytes) {
  using Wire = google::protobuf::internal::WireFormatLite;
  const auto malformed = [] { return fail(Errc::kCorrupt, "the needle is not a list of chunks"); };
  if (bytes.size() > std::numeric_limits<int>::max()) return malformed();
  google::protobuf::io::CodedInputStream input(reinterpret_cast<const std::uint8_t*>(bytes.data()),
                                               static_cast<int>(bytes.size()));
  std::vector<Chunk> chunks;
  filer_pb::FileChunkManifest part;
  for (std::size_t fields = 0; !input.ExpectAtEnd(); ++fields) {
    if (fields == kMaxManifestMembers) return fail(Errc::kCorrupt, "the manifest lists over {} chunks", fields);
    const int start = input.CurrentPosition();
    if (!Wire::SkipField(&input, input.ReadTag())) return malformed();
    const int length = input.CurrentPosition() - start;
    if (length > kMaxManifestMemberLength || !part.ParseFromArray(bytes.data() + start, length)) return malformed();
    for (const filer_pb::FileChunk& member : part.chunks()) {
      SW_ASSIGN(chunks.emplace_back(), decode_chunk(member));
    }
  }
  if (chunks.empty()) return malformed();
  return chunks;
}

}  // namespace sw
