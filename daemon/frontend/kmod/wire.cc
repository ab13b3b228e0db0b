#include "daemon/frontend/kmod/wire.h"

#include <dirent.h>

#include <cstring>
#include <stdexcept>

#include "daemon/frontend/posix.h"

namespace sw::kmod {
namespace {

WireAttributes to_wire(InodeNumber number, const Attributes& attributes) {
  return {.number = number,
          .size = attributes.size,
          .mtime_seconds = attributes.modified.seconds,
          .ctime_seconds = attributes.changed.seconds,
          .atime_seconds = attributes.accessed.seconds,
          .mode = to_stat(attributes).st_mode,
          .uid = attributes.uid,
          .gid = attributes.gid,
          .links = attributes.kind == FileKind::kDirectory ? 2 : attributes.links,  // the module counts on a constant
          .device = attributes.device,
          .mtime_nanoseconds = attributes.modified.nanoseconds,
          .ctime_nanoseconds = attributes.changed.nanoseconds,
          .atime_nanoseconds = attributes.accessed.nanoseconds};
}

}  // namespace

Result<Request> Request::parse(Bytes message) {
  RequestHeader header{};
  if (message.size() >= sizeof header) std::memcpy(&header, message.data(), sizeof header);
  const std::uint64_t paths_end = sizeof header + std::uint64_t{header.path_length} + header.second_length;
  if (paths_end + header.data_length != message.size() || header.data_length > kMaxTransferSize ||
      std::max(header.path_length, header.second_length) > kMaxPathLength) {
    return sw::fail(Errc::kInvalid, "a request of {} bytes claims parts of {}, {} and {}", message.size(),
                    header.path_length, header.second_length, header.data_length);
  }
  const std::string_view paths = as_text(message.subspan(sizeof header));
  return Request{header, std::string(paths.substr(0, header.path_length)),
                 std::string(paths.substr(header.path_length, header.second_length)), message.subspan(paths_end)};
}

void Reply::set_attributes(InodeNumber number, const Attributes& attributes) {
  header_.attributes = to_wire(number, attributes);
}

void Reply::add_entry(std::string_view name, InodeNumber number, const Attributes& attributes) {
  WireEntry entry{.attributes = to_wire(number, attributes)};
  entry.type = IFTODT(entry.attributes.mode);
  entry.name_length = name.copy(entry.name.data(), kMaxNameLength);
  std::memcpy(extend(sizeof entry).data(), &entry, sizeof entry);
  ++header_.entry_count;
}

MutableBytes Reply::add_data(std::size_t length) {
  header_.data_length += length;
  return extend(length);
}

void Reply::add_data(Bytes data) {
  std::ranges::copy(data, add_data(data.size()).begin());
}

void Reply::fail(int error_number) {
  header_ = {.tag = header_.tag, .negated_errno = -error_number};
  length_ = sizeof header_;
}

Bytes Reply::finish() {
  std::memcpy(buffer_.data(), &header_, sizeof header_);
  return buffer_.first(length_);
}

MutableBytes Reply::extend(std::size_t length) {
  if (length > buffer_.size() - length_) throw std::length_error("a reply outgrew its buffer");
  return buffer_.subspan(std::exchange(length_, length_ + length), length);
}

}  // namespace sw::kmod
