#include "tests/unit/exporter/fixtures.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <fstream>
#include <random>
#include <stdexcept>
#include <thread>

#include "common/base/log.h"
#include "common/base/mapping.h"
#include "common/seaweed/checksum.h"

namespace sw::exporter::test {

namespace fs = std::filesystem;

Result<MountedVolume> FakeVolumeServer::status_of(VolumeId id) {
  ++calls;
  if (failure) return *failure;
  if (slow.contains(id)) return Error{Errc::kTimedOut, "slow"};
  if (!mounted.contains(id)) return Error{Errc::kNotFound, "it is not mounted"};
  return mounted.at(id);
}

class FakeFabric::Key final : public Exposure {
 public:
  Key(FakeFabric& fabric, std::string bytes, std::uint64_t pinned) : fabric_(fabric), pinned_(pinned) {
    const std::lock_guard lock(fabric_.mutex_);
    remote_ = {.address = kBase, .key = ++fabric_.last_key_, .length = bytes.size()};
    fabric_.live_[remote_.key] = std::move(bytes);
    fabric_.pinned_ += pinned_;
    fabric_.peak_pinned_ = std::max(fabric_.peak_pinned_, fabric_.pinned_);
  }
  ~Key() override {
    std::unique_lock lock(fabric_.mutex_);
    fabric_.live_.erase(remote_.key);
    fabric_.pinned_ -= pinned_;
    lock.unlock();
    if (fabric_.after_revoking) fabric_.after_revoking();
  }
  rdma::RemoteRange remote() const override { return remote_; }

 private:
  FakeFabric& fabric_;
  std::uint64_t pinned_;
  rdma::RemoteRange remote_;
};

Result<std::unique_ptr<Exposure>> FakeFabric::expose(const ReadOnlyFile& file, ByteRange range) {
  return make_key(file, range, size_in_pages(range));
}

Result<std::unique_ptr<Exposure>> FakeFabric::expose_unpinned(const ReadOnlyFile& file, ByteRange range) {
  return make_key(file, range, 0);
}

Result<std::unique_ptr<Exposure>> FakeFabric::make_key(const ReadOnlyFile& file, ByteRange range,
                                                       std::uint64_t pinned) {
  std::string bytes(range.length, '\0');
  SW_TRY(file.read(range.offset, std::as_writable_bytes(std::span(bytes))));
  if (while_exposing) SW_TRY(while_exposing());
  return std::make_unique<Key>(*this, std::move(bytes), pinned);
}

std::optional<std::string> FakeFabric::read(const Capability& capability) const {
  const std::lock_guard lock(mutex_);
  const rdma::RemoteRange& remote = capability.grant.remote;
  const auto found = live_.find(remote.key);
  if (found == live_.end() || capability.endpoint != address) return std::nullopt;
  return found->second.substr(remote.address - kBase, remote.length);
}

std::size_t FakeFabric::regions() const {
  const std::lock_guard lock(mutex_);
  return live_.size();
}

TemporaryDirectory::TemporaryDirectory() : path(fs::canonical(fs::temp_directory_path()) / "sw-exporter-XXXXXX") {
  if (::mkdtemp(path.data()) == nullptr) throw std::runtime_error("can't make " + path);
}

TemporaryDirectory::~TemporaryDirectory() {
  fs::remove_all(path);
}

std::string big_endian(std::uint64_t value, int bytes) {
  std::string out;
  while (bytes-- > 0) out += static_cast<char>(value >> (8 * bytes));
  return out;
}

std::string pattern(std::size_t size, unsigned seed) {
  std::mt19937 random(seed);
  std::string bytes(size, '\0');
  for (char& byte : bytes) byte = static_cast<char>(random());
  return bytes;
}

std::string index_record(std::uint64_t id, std::uint64_t offset, std::uint32_t size, IndexWidth width) {
  return big_endian(id, 8) + big_endian(offset / 8, 4) +
         big_endian(offset / 8 >> 32, width == IndexWidth::kLargeDisk ? 1 : 0) + big_endian(size, 4);
}

void write_file(const std::string& path, const std::string& bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
}

void append_file(const std::string& path, const std::string& bytes) {
  std::ofstream(path, std::ios::binary | std::ios::app) << bytes;
}

void overwrite(const std::string& path, std::uint64_t offset, const std::string& bytes) {
  std::ofstream(path, std::ios::binary | std::ios::in).seekp(static_cast<std::streamoff>(offset)) << bytes;
}

VolumeWriter::VolumeWriter(const std::string& stem, Format format)
    : dat(stem + ".dat"), idx(stem + ".idx"), format_(format) {
  fs::remove(dat);
  fs::remove(idx);
  write_file(dat, big_endian(format.version, 1) + big_endian(0, 3) + big_endian(format.revision, 2) + big_endian(0, 2));
  write_file(idx, "");
}

std::uint64_t VolumeWriter::put(std::uint64_t id, const std::string& payload, Extras extras) const {
  constexpr std::uint8_t kNameMimeAndTime = 0x0e;
  constexpr std::uint8_t kTtl = 0x10;
  std::string body = payload;
  if (format_.version > 1 && !payload.empty()) {
    const bool has_ttl = extras.ttl_minutes != 0;
    body = big_endian(payload.size(), 4) + payload +
           big_endian(extras.flags | kNameMimeAndTime | (has_ttl ? kTtl : 0), 1) + "\4name\3x/y" +
           big_endian(kWrittenAt.time_since_epoch() / 1s, 5);
    if (has_ttl) body += big_endian(extras.ttl_minutes, 1) + '\x01';
  }
  const std::uint32_t crc = crc32c(as_bytes(payload));
  std::string needle = big_endian(raw(kCookie), 4) + big_endian(id, 8) + big_endian(body.size(), 4) + body +
                       big_endian(extras.legacy_crc ? std::rotr(crc, 15) + 0xa282ead8 : crc, 4);
  if (format_.version == 3) needle += big_endian(kWrittenAt.time_since_epoch().count(), 8);
  needle.append(8 - needle.size() % 8, '?');

  const std::uint64_t offset = fs::file_size(dat);
  append_file(dat, needle);
  append_file(idx, index_record(id, offset, body.size(), format_.width));
  return offset;
}

void VolumeWriter::remove(std::uint64_t id) const {
  const std::uint64_t offset = fs::file_size(dat);
  append_file(dat, big_endian(raw(kCookie), 4) + big_endian(id, 8) + std::string(20, '\0'));
  append_file(idx, index_record(id, offset, 0xffffffff, format_.width));
}

Rig::Rig(std::uint64_t pin_budget, bool enabled, Scope scope)
    : exporter({{data.path, more_data.path}, index.path}, {enabled, pin_budget, kLease, kReadTimeout, scope}, server,
               clock) {
  log::set_level(log::Level::kError);
  server.mounted[kVolume] = {};
  if (enabled) exporter.attach(fabric);
}

Result<Capability> Rig::prepare(const ReadRequest& request, ClientId client) {
  return exporter.prepare({&request, 1}, client, 1s).at(0);
}

Result<Capability> Rig::prepare(std::uint64_t id, std::uint64_t offset, std::uint64_t length) {
  return prepare({{kVolume, NeedleId{id}, kCookie}, offset, length});
}

std::string Rig::fetch(std::uint64_t id, std::uint64_t offset, std::uint64_t length) {
  const auto capability = prepare(id, offset, length);
  if (!capability) return capability.error().message;
  auto bytes = fabric->read(*capability);
  release(*capability);
  return bytes.value_or("the key is dead");
}

void Rig::release(const Capability& capability, ClientId client) {
  exporter.release(client, {&capability.grant.lease, 1});
}

void Rig::wait(Duration duration) {
  clock.advance(duration);
  exporter.check_files_and_leases();
  exporter.check_mounts();
}

int Rig::open_files() const {
  int count = 0;
  for (const auto& descriptor : fs::directory_iterator("/proc/self/fd")) {
    std::error_code closed;
    count += fs::read_symlink(descriptor, closed).string().starts_with(data.path) ? 1 : 0;
  }
  return count;
}

}  // namespace sw::exporter::test
