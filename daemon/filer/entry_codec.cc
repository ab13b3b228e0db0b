#include "daemon/filer/entry_codec.h"

#include <array>
#include <limits>
#include <utility>

namespace sw {
namespace {

constexpr std::string_view kXattrPrefix = "xattr-";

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
  if (offset > kLargestFile || message.size() > kLargestFile - offset) {
    return fail(Errc::kCorrupt, "a chunk claims {} bytes at offset {}", message.size(), message.offset());
  }
  Chunk chunk{.range = {offset, message.size()},
              .stamp = message.modified_ts_ns(),
              .cipher_key = message.cipher_key(),
              .compressed = message.is_compressed(),
              .manifest = message.is_chunk_manifest(),
              .s3_encrypted = message.sse_type() != filer_pb::NONE};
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
      std::max<std::uint64_t>(std::min(message.attributes().file_size(), kLargestFile), content.inline_bytes.size());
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

Metadata decode_metadata(const filer_pb::Entry& message) {
  const filer_pb::FuseAttributes& attributes = message.attributes();
  Metadata metadata{.kind = decode_kind(message),
                    .permissions = decode_permissions(attributes.file_mode()),
                    .uid = attributes.uid(),
                    .gid = attributes.gid(),
                    .device = attributes.rdev(),
                    .inode = attributes.inode(),
                    .created = attributes.crtime(),
                    .modified = decode_time(attributes.mtime(), attributes.mtime_ns()),
                    .symlink_target = attributes.symlink_target(),
                    .md5 = attributes.md5()};
  metadata.changed =
      attributes.ctime() != 0 ? decode_time(attributes.ctime(), attributes.ctime_ns()) : metadata.modified;
  metadata.accessed =
      attributes.atime() != 0 ? decode_time(attributes.atime(), attributes.atime_ns()) : metadata.modified;
  if (metadata.kind != FileKind::kDirectory && !message.hard_link_id().empty()) {
    metadata.hard_link_id = message.hard_link_id();
    metadata.links = static_cast<std::uint32_t>(std::max(message.hard_link_counter(), 1));
  }
  for (const auto& [key, value] : message.extended()) {
    if (key.starts_with(kXattrPrefix)) metadata.xattrs.emplace(key.substr(kXattrPrefix.size()), value);
  }
  return metadata;
}

}  // namespace

Entry decode_entry(const filer_pb::Entry& message) {
  return {message.name(), decode_metadata(message), decode_content(message)};
}

Result<std::vector<Chunk>> parse_manifest(Bytes bytes) {
  filer_pb::FileChunkManifest manifest;
  if (bytes.size() > std::numeric_limits<int>::max() ||
      !manifest.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())) || manifest.chunks().empty()) {
    return fail(Errc::kCorrupt, "the needle is not a list of chunks");
  }
  std::vector<Chunk> chunks;
  for (const filer_pb::FileChunk& listed : manifest.chunks()) {
    SW_ASSIGN(chunks.emplace_back(), decode_chunk(listed));
  }
  return chunks;
}

}  // namespace sw
