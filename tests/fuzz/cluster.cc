// What a filer, a volume server or the kernel module sends.
#include "client/chunks/needle_codec.h"
#include "client/chunks/rdma/vendor_schema.h"
#include "client/file/chunk_map.h"
#include "client/meta/entry_codec.h"
#include "common/base/parse.h"
#include "daemon/frontend/kmod/wire.h"
#include "daemon/vfs/locks/lock_store.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/daemon/fake_cluster.h"

namespace sw::fuzz {
namespace {

using namespace std::string_literals;

// Between the parts of one input.
constexpr const char* kBreak = "\n--\n";

filer_pb::FileChunk listed(std::uint64_t needle, ByteRange range, bool manifest = false) {
  filer_pb::FileChunk chunk;
  chunk.mutable_fid()->set_file_key(needle);
  chunk.set_offset(static_cast<std::int64_t>(range.offset));
  chunk.set_size(range.length);
  chunk.set_modified_ts_ns(static_cast<std::int64_t>(needle));
  chunk.set_is_chunk_manifest(manifest);
  return chunk;
}

std::string manifest_of(std::initializer_list<filer_pb::FileChunk> members) {
  filer_pb::FileChunkManifest manifest;
  for (const filer_pb::FileChunk& member : members) *manifest.add_chunks() = member;
  return manifest.SerializeAsString();
}

// Every extent lies in its chunk and after the one before, and no later chunk covers its start.
void check_map(const std::vector<Chunk>& chunks) {
  const ChunkMap map(chunks);
  std::uint64_t reached = 0;
  for (const ChunkMap::Extent& extent : map.extents({0, kMaxFileSize}, 16)) {
    SW_PROMISE(!extent.range.empty() && extent.range.offset >= reached && extent.chunk->range.contains(extent.range));
    reached = extent.range.end();
    for (const Chunk& other : chunks) {
      SW_PROMISE(other.stamp <= extent.chunk->stamp || other.is_anchor() || !other.range.overlaps(extent.range));
    }
  }
}

// Needles 0, 1 and so on. The first is the file's only chunk.
SW_FUZZ(manifest,
        manifest_of({listed(1, {0, 20}, true), listed(9, {5, 30})}) + kBreak +
            manifest_of({listed(7, {0, 10}), listed(8, {10, kMaxFileSize - 10})}),
        manifest_of({listed(0, {0, 1}, true)}),
        manifest_of({listed(7, {0, 1})}) + "\xf0\xf0\xf0\xf0\xf0\xf0\xf0\xf0\x20\x01") {
  const google::protobuf::LogSilencer quiet;
  std::vector<std::string_view> needles;
  while (!input.empty()) needles.push_back(take_until(input, kBreak));
  std::size_t fetches = 0;
  const auto read = [&](const Chunk& wanted) -> Result<std::shared_ptr<const std::vector<Chunk>>> {
    if (raw(wanted.id.needle) >= needles.size() || wanted.id != FileId{.needle = wanted.id.needle}) return Error{};
    SW_PROMISE(++fetches <= needles.size());
    const std::string_view needle = needles[raw(wanted.id.needle)];
    SW_ASSIGN(auto members, parse_manifest(as_bytes(needle)));
    filer_pb::FileChunkManifest whole;
    SW_PROMISE(whole.ParseFromString(std::string(needle)) && whole.chunks_size() == std::ssize(members));
    return std::make_shared<const std::vector<Chunk>>(std::move(members));
  };
  const auto chunks = expand_manifests({{.manifest = true}}, read, kMiB);
  if (!chunks) return;
  for (const Chunk& chunk : *chunks) {
    SW_PROMISE(!chunk.manifest && chunk.range.offset <= chunk.range.end() && chunk.range.end() <= kMaxFileSize);
  }
  check_map(*chunks);
}

std::string sample_entry(bool remote) {
  Entry entry{.metadata = {.permissions = 0644, .created = 1, .modified = {5, 6}, .hard_link_id = "link"}};
  entry.metadata.xattrs["user.a"] = "b";
  entry.metadata.displaced_from = *FilerPath::parse("/a/b");
  if (!remote) entry.content = {.size = 30, .chunks = {{.range = {0, 10}}, {.range = {5, 10}}}, .inline_bytes = "abc"};
  filer_pb::Entry message = encode_entry(entry, "name", {});
  message.mutable_attributes()->clear_ctime();
  if (remote) message.mutable_remote_entry()->set_remote_size(100);
  for (filer_pb::FileChunk& chunk : *message.mutable_chunks()) chunk.clear_fid();
  return message.SerializeAsString();
}

SW_FUZZ(entry, sample_entry(false), sample_entry(true)) {
  const google::protobuf::LogSilencer quiet;
  filer_pb::Entry message;
  if (!message.ParseFromString(std::string(input))) return;
  Entry entry = decode_and_keep(std::move(message), {});
  const Content& content = entry.content;
  SW_PROMISE(content.size <= kMaxFileSize && content.stored_bytes() <= content.size);
  for (const Chunk& chunk : content.chunks) SW_PROMISE(ByteRange{0, content.size}.contains(chunk.range));
  check_map(content.chunks);

  // A chmod changes nothing else.
  entry.metadata.permissions ^= 0111;
  const Entry again = decode_entry(encode_entry(entry, entry.name, {}), {});
  SW_PROMISE(again.content.fingerprint() == content.fingerprint() && again.content.damage == content.damage);
  const auto kept = [](const Metadata& m) {
    return std::tie(m.kind, m.permissions, m.uid, m.gid, m.links, m.modified, m.symlink_target, m.xattrs);
  };
  SW_PROMISE(kept(again.metadata) == kept(entry.metadata));
}

// 1000 times "a", and "hello" in a stored block.
const std::string kDeflated =
    "\x1f\x8b\x08\0\0\0\0\0\x02\x03\x4b\x4c\x1c\x05\xa3\x60\x14\x0c\x77\0\0\x03\xda\x38\x9a\xe8\x03\0\0"s;
const std::string kStored = "\x1f\x8b\x08\0\0\0\0\0\x04\x03\x01\x05\0\xfa\xffhello\x86\xa6\x10\x36\x05\0\0\0"s;

// The chunk's length, then the needle.
SW_FUZZ(gzip, big_endian(2000, 2) + kDeflated + kStored, big_endian(10, 2) + kDeflated) {
  // ISA-L is not instrumented, so guards show whether it writes too far.
  const std::string guard(512, '#');
  const std::size_t length = take<std::uint16_t>(input);
  std::string room = guard + std::string(length, '\0') + guard;
  const auto count = gunzip(as_bytes(input), std::as_writable_bytes(std::span(room)).subspan(guard.size(), length));
  SW_PROMISE(room.starts_with(guard) && room.ends_with(guard) && (!count || *count <= length));
}

// The chunk's length, the status, lines for four headers, and the body. An ETag of "=" stands for the right one.
SW_FUZZ(needle_reply, "\5\xc8=\n\n\n5\nhello", "\3\xc8\"9a71bb4c\"\n\n\n5\nhello", "\5\xc8=\ngzip\n\n\n" + kStored,
        "\5\xce\n\nbytes 7-11/20\n\nhello", "\1\xc8=\n\n\n\n" + manifest_of({listed(7, {0, 10})})) {
  const google::protobuf::LogSilencer quiet;
  std::string out(1 + static_cast<std::uint8_t>(take<std::uint8_t>(input) - 1), '\0');
  testing::CannedResponse reply;
  reply.code = take<std::uint8_t>(input);
  for (const char* name : {"ETag", "Content-Encoding", "Content-Range", "Content-Length"}) {
    reply.headers[name] = take_until(input, "\n");
  }
  reply.body = input;
  if (reply.header("ETag") == "=") reply.headers["ETag"] = fmt::format("{:08x}", crc32c(as_bytes(input)));

  static testing::ReadStack stack;
  static const Chunk chunk = stack.volumes.store(0, std::string(300, 'x'));
  stack.volumes.tamper_with([&](const HttpRequest& /*request*/, testing::CannedResponse& sent) { sent = reply; });
  const HostPort server{"a", 1};
  const MutableBytes room = std::as_writable_bytes(std::span(out));
  const bool gzip = lowercase(reply.header("Content-Encoding")) == "gzip";
  if (stack.needles.read_whole(server, chunk, room)) SW_PROMISE(gzip || input.starts_with(out));
  if (stack.needles.read_range(server, chunk.id, 7, room)) SW_PROMISE(!gzip && reply.code == 206 && input == out);
  if (stack.needles.describe(server, chunk.id, {})) SW_PROMISE(reply.code == 200);
  if (!gzip) static_cast<void>(stack.needles.read_manifest(server, chunk));
}

SW_FUZZ(cipher, std::string(32, 'k') + std::string(40, 'x')) {
  const std::string_view key = input.substr(0, 32);
  std::string forged(input.substr(key.size()));
  SW_PROMISE(!decrypt(std::as_writable_bytes(std::span(forged)), key));

  std::vector<std::byte> sealed(input.size() + kCipherOverhead);
  const auto new_key = encrypt(std::array{as_bytes(key), as_bytes(input.substr(key.size()))}, sealed);
  SW_PROMISE(as_text(*decrypt(sealed, *new_key)) == input);
}

SW_FUZZ(lock_row, "77 fcntl shared 5 10", "1 flock exclusive 0 9223372036854775808") {
  const auto row = LockStore::parse_row(input);
  if (!row) return;
  const ByteRange range = row->lock.range;
  SW_PROMISE(range.offset < range.end() && kWholeFile.contains(range));
}

std::string module_message(std::string_view path, std::string_view second, std::string_view data) {
  const kmod::RequestHeader header{.operation = kmod::Operation::kSetxattr,
                                   .path_length = static_cast<std::uint32_t>(path.size()),
                                   .second_length = static_cast<std::uint32_t>(second.size()),
                                   .data_length = static_cast<std::uint32_t>(data.size())};
  return fmt::format("{}{}{}{}", as_text(std::as_bytes(std::span(&header, 1))), path, second, data);
}

SW_FUZZ(module_request, module_message("/a/b", "user.c", "value"), module_message("", "", "")) {
  const auto request = kmod::Request::parse(as_bytes(input));
  if (!request) return;
  SW_PROMISE(request->path.size() <= kmod::kMaxPathLength && request->second.size() <= kmod::kMaxPathLength);
  constexpr std::size_t kHeader = sizeof(kmod::RequestHeader);
  SW_PROMISE(module_message(request->path, request->second, as_text(request->data)).substr(kHeader) ==
             input.substr(kHeader));
}

std::string described(std::initializer_list<const char*> names) {
  using Field = google::protobuf::FieldDescriptorProto;
  VendorSchema::Message message;
  for (const std::string name : names) {
    Field& field = *message.add_field();
    field.set_name(name);
    field.set_number(message.field_size());
    field.set_type(name == "ok" ? Field::TYPE_BOOL : name == "rdma_ip" ? Field::TYPE_STRING : Field::TYPE_UINT64);
  }
  return message.SerializeAsString();
}

// How a server describes its request and its reply, then a reply.
SW_FUZZ(vendor_reply, described({"volume_id", "needle_id", "cookie", "offset", "length"}) + kBreak +
                          described({"ok", "rdma_ip", "rdma_port", "remote_addr", "rkey", "length"}) + kBreak +
                          "\x08\x01\x12\x01h\x18\x07\x20\x40\x28\x09\x30\x10") {
  const google::protobuf::LogSilencer quiet;
  VendorSchema::Message request;
  VendorSchema::Message reply;
  if (!request.ParseFromString(std::string(take_until(input, kBreak)))) return;
  if (!reply.ParseFromString(std::string(take_until(input, kBreak)))) return;
  const auto schema = VendorSchema::bind(request, reply);
  if (!schema) return;
  SW_PROMISE(schema->encode({}, INT32_MAX));
  const auto answer = schema->decode(std::string(input));
  if (const auto* grant = answer ? std::get_if<VendorGrant>(&*answer) : nullptr) {
    SW_PROMISE(grant->remote.address + grant->remote.length >= grant->remote.address);
    SW_PROMISE(HostPort::parse(grant->endpoint.str()));
  }
}

}  // namespace
}  // namespace sw::fuzz
