#include "daemon/settings/settings.h"

#include <unistd.h>

#include <algorithm>
#include <limits>

#include "common/base/memory_limits.h"
#include "common/base/parse.h"
#include "common/base/retry.h"
#include "daemon/host/units.h"

namespace sw {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kMaxFilers = 16;

constexpr std::uint64_t kMinBudget = 64 * kMiB;
constexpr std::uint64_t kDefaultBudget = 512 * kMiB;

// Buffers come first until they have this much, which keeps a fast network busy.
constexpr std::uint64_t kAmpleBuffers = 224 * kMiB;

Status add_filers(std::string_view text, std::vector<FilerAddress>& filers) {
  std::vector<std::string> addresses = split_list(text);
  if (addresses.empty()) addresses.emplace_back(text);  // for its error
  for (const std::string& address : addresses) {
    SW_ASSIGN(FilerAddress filer, FilerAddress::parse(address));
    filers.push_back(std::move(filer));
  }
  if (filers.size() > kMaxFilers) return fail(Errc::kInvalid, "too many filers; give up to {}", kMaxFilers);
  return {};
}

Result<FrontendKind> parse_frontend(std::string_view text) {
  const std::string word = lowercase(trim(text));
  if (word == "auto") return FrontendKind::kAuto;
  if (word == "kmod") return FrontendKind::kModule;
  if (word == "fuse") return FrontendKind::kFuse;
  return fail(Errc::kInvalid, "'{}' is not a frontend; use auto, kmod or fuse", text);
}

Result<int> parse_descriptor(std::string_view text) {
  SW_ASSIGN(const auto number, parse_number(text, 0, std::numeric_limits<int>::max()));
  return static_cast<int>(number);
}

Result<std::string> parse_directory(std::string_view text) {
  if (text.empty()) return fail(Errc::kInvalid, "no directory is named; give one such as {}", host::kDefaultStateDir);
  return std::string(text);
}

// A mount's daemon does not run in the directory where the mount was asked for.
Result<std::string> parse_cache_dir(std::string_view text) {
  if (text.empty() || text.starts_with('/')) return std::string(text);
  return fail(Errc::kInvalid, "'{}' is not an absolute path; give one such as {}", text, host::kUnitsCacheDir);
}

Result<std::string> parse_security_file(std::string_view text) {
  if (text.empty() || text.starts_with('/') || lowercase(text) == "none") return std::string(text);
  return fail(Errc::kInvalid, "this is not an absolute path; give one such as /etc/seaweedfs/security.toml, or none");
}

Result<Duration> parse_retry_time(std::string_view text) {
  if (lowercase(trim(text)) == "hard") return kNoTimeout;
  auto time = parse_duration(text, 0s, 24h * 365);
  return time ? time : fail(Errc::kInvalid, "{}, or hard", time.error().message);
}

Result<std::uint64_t> parse_cache_size(std::string_view text) {
  SW_ASSIGN(const std::uint64_t size, parse_size(text, 0, 1024 * 1024 * kGiB));
  if (size == 0 || size >= 16 * kMiB) return size;
  return fail(Errc::kInvalid, "'{}' is too small; give at least 16M, with its unit, or 0 for no cache", text);
}

Result<RdmaMode> parse_rdma_mode(std::string_view text) {
  const std::string word = lowercase(trim(text));
  if (word == "auto") return RdmaMode::kAuto;
  if (word == "off") return RdmaMode::kOff;
  if (word == "require") return RdmaMode::kRequire;
  return fail(Errc::kInvalid, "'{}' is not a mode; use auto, off or require", text);
}

Result<Consistency> parse_consistency(std::string_view text) {
  const std::string word = lowercase(trim(text));
  if (word == "close-to-open") return Consistency::kCloseToOpen;
  if (word == "relaxed") return Consistency::kRelaxed;
  return fail(Errc::kInvalid, "'{}' is not a kind of consistency; use close-to-open or relaxed", text);
}

Result<VolumeAccess> parse_volume_access(std::string_view text) {
  std::string word = lowercase(trim(text));
  std::erase(word, '-');  // `weed mount` spells them publicUrl and filerProxy
  if (word == "direct") return VolumeAccess::kDirect;
  if (word == "publicurl") return VolumeAccess::kPublicUrl;
  if (word == "filerproxy") return VolumeAccess::kFilerProxy;
  return fail(Errc::kInvalid, "'{}' is not a way to reach volume servers; use direct, public-url or filer-proxy", text);
}

Result<std::uint16_t> parse_permission_bits(std::string_view text, std::string_view what, std::string_view example) {
  const auto bits = parse_digits(trim(text), 8);
  if (!bits || *bits > 0777) {
    return fail(Errc::kInvalid, "'{}' is not a {}; write it in octal, such as {}", text, what, example);
  }
  return static_cast<std::uint16_t>(*bits);
}

Result<std::uint16_t> parse_umask(std::string_view text) {
  return parse_permission_bits(text, "umask", "022");
}
Result<std::uint16_t> parse_mode(std::string_view text) {
  return parse_permission_bits(text, "mode", "644");
}

Result<std::uint32_t> parse_id(std::string_view text) {
  SW_ASSIGN(const auto number, parse_number(text, 0, UINT32_MAX - 1));
  return static_cast<std::uint32_t>(number);
}

Result<std::chrono::seconds> parse_ttl(std::string_view text) {
  SW_ASSIGN(const Duration ttl, parse_duration(text, 0s, 24h * 365 * 60));
  return std::chrono::ceil<std::chrono::seconds>(ttl);
}

Result<std::string> parse_replication(std::string_view text) {
  text = trim(text);
  if (text.size() != 3 || parse_digits(text).value_or(256) > 255) {
    return fail(Errc::kInvalid, "'{}' is not a replication; give three digits, such as 001", text);
  }
  return std::string(text);
}

// These end up in the names of the volume servers' files.
Result<std::string> parse_label(std::string_view text) {
  text = trim(text);
  if (!text.empty() && !check_name(text))
    return fail(Errc::kInvalid, "'{}' is not a name; give UTF-8 without a slash", text);
  return std::string(text);
}

void add_mounting_options(OptionTable& table, Settings& settings) {
  table.add({"filer", "HOST:PORT", "", "The filer's gRPC address, such as HOST:18888; of a list, whichever answers"},
            [&](std::string_view text) { return add_filers(text, settings.filers); });
  table.add({"mount", "DIR", "", "The directory to mount on by FUSE; without it, the seaweedvfs module is served"},
            settings.mount_point, any_text);
  table.add({"config", "FILE", "", "A file of KEY=value lines, which flags override"}, settings.config_file, any_text);
  table.add(
      {"security", "FILE", "", "The cluster's security.toml, or none; if not given, it is sought where weed seeks it"},
      settings.security_file, parse_security_file);
  table.add({"frontend", "KIND", "auto", "auto, kmod or fuse: what the mount helper may use"}, settings.frontend,
            parse_frontend);
  table.add({"mount-timeout", "DURATION", "", "How long to wait for the filer at the start; 60s for mounts and units"},
            settings.mount_timeout, [](std::string_view text) { return parse_duration(text, 0s, 24h * 365); });
  table.add({"mount-flags", "FLAG,...", "nosuid,nodev", "mount(8)'s general options, such as noexec"},
            settings.mount_flags, host::MountFlags::parse);
  table.add({"fsname", "TEXT", "", "What the mount table shows as a FUSE mount's source, if not the filer"},
            settings.fsname, any_text);
  table.add({"unit", "NAME", "", "Run as this unit, with the usual config file and the options that mount left for it"},
            settings.unit, any_text);
  table.add({"state-dir", "DIR", host::kDefaultStateDir, "Where the module's daemon keeps what its successor needs"},
            settings.state_dir, parse_directory);
  table.add({"device-fd", "N", "", "Serve this inherited descriptor instead of opening /dev/seaweedvfs"},
            settings.device_fd, parse_descriptor);
  table.add({"io-uring", "", "false", "Ask for the module's io_uring transport"}, settings.io_uring, parse_bool);
}

void add_file_options(OptionTable& table, Settings& settings) {
  VfsOptions& vfs = settings.vfs;
  table.add({"root", "PATH", "/", "The filer's directory to mount; it is made if it is missing"}, vfs.root,
            FilerPath::parse);
  table.add({"read-only", "", "false", "Refuse every change"}, vfs.read_only, parse_bool);
  settings.allow_other = ::geteuid() == 0;
  table.add({"allow-other", "", "", "Let other users in; on for root's mounts"}, settings.allow_other, parse_bool);
  table.add({"consistency", "KIND", "close-to-open", "relaxed skips the check at open, for data that does not change"},
            vfs.consistency, parse_consistency);
  table.add({"xattrs", "", "true", "Offer extended attributes"}, vfs.xattrs, parse_bool);
  table.add({"acl", "", "true", "Store and enforce POSIX ACLs; they need FUSE and extended attributes"}, vfs.acls,
            parse_bool);
  table.add({"umask", "OCTAL", "000", "Permissions to take from everything new, on top of the caller's umask"},
            vfs.umask, parse_umask);
  ObjectAccess& objects = settings.owners.objects;
  table.add({"uid", "N", "", "The owner to show for what S3 has written"}, objects.uid, parse_id);
  table.add({"gid", "N", "", "The group to show for what S3 has written"}, objects.gid, parse_id);
  table.add({"file-mode", "OCTAL", "", "The mode to show for S3's objects"}, objects.file_mode, parse_mode);
  table.add({"dir-mode", "OCTAL", "", "The mode to show for the directories in their keys"}, objects.directory_mode,
            parse_mode);
  table.add({"map-uid", "LOCAL:FILER", "", "User ids to translate; a list, or repeated"},
            [&](std::string_view text) { return settings.owners.users.add(text); });
  table.add({"map-gid", "LOCAL:FILER", "", "Group ids to translate; a list, or repeated"},
            [&](std::string_view text) { return settings.owners.groups.add(text); });
  table.add(
      {"distributed-locks", "", "true", "Make changes and locks exclusive across hosts; false is for a lone host"},
      vfs.distributed_locks, parse_bool);
  table.add({"lock-lease", "DURATION", "10s", "How long this mount's distributed locks outlive it if it dies"},
            vfs.lock_lease, [](std::string_view text) { return parse_duration(text, 1s, 1h); });
  table.add({"orphan-time", "DURATION", "10m", "How long this mount's removed but open files outlive it if it dies"},
            vfs.orphan_time, [](std::string_view text) { return parse_duration(text, 1s, 24h * 30); });
}

void add_storage_options(OptionTable& table, Settings& settings) {
  Placement& placement = settings.placement;
  table.add({"collection", "NAME", "", "The collection for new data"}, placement.collection, parse_label);
  table.add({"replication", "XYZ", "", "The replication of new data, such as 001"}, placement.replication,
            parse_replication);
  table.add({"disk-type", "TYPE", "", "The disk type for new data, such as ssd"}, placement.disk_type, parse_label);
  table.add({"data-center", "NAME", "", "The data centre to write to, and to read from first"}, placement.data_center,
            parse_label);
  table.add({"ttl", "DURATION", "0", "How long new files live; 0 is for ever"}, settings.vfs.ttl, parse_ttl);
  table.add({"quota", "SIZE", "0", "Refuse writes once the collection holds this much; 0 is no limit"},
            settings.vfs.quota, [](std::string_view text) { return parse_size(text, 0, kMaxFileSize); });
  table.add({"chunk-size", "SIZE", "4MiB", "The largest chunk to write"}, settings.chunk_size,
            [](std::string_view text) { return parse_size(text, 64 * kKiB, 128 * kMiB); });
  table.add({"fsync-uploads", "", "false", "Have the volume server sync its disk before an upload counts"},
            settings.fsync_uploads, parse_bool);
  table.add({"check-ranges", "", "true", "Check parts of chunks too; false lets a damaged disk's bytes through"},
            settings.check_ranges, parse_bool);
  table.add({"volume-access", "WAY", "direct", "How to reach volume servers: direct, public-url or filer-proxy"},
            settings.volume_access, parse_volume_access);
}

// Those of `weed mount`'s flags that are not just another spelling of ours.
void add_foreign_names(OptionTable& table) {
  table.known_elsewhere_as("mount", {"dir"});
  table.known_elsewhere_as("root", {"filer.path"});
  table.known_elsewhere_as("config", {"options"});
  table.known_elsewhere_as("fsname", {"volumeName"});
  table.known_elsewhere_as("log-level", {"v", "debug.fuse"});
  table.known_elsewhere_as("xattrs", {"disableXAttr"});
  table.known_elsewhere_as("distributed-locks", {"dlm"});
  table.known_elsewhere_as("disk-type", {"disk"});
  table.known_elsewhere_as("quota", {"collectionQuotaMB"});
  table.known_elsewhere_as("chunk-size", {"chunkSizeLimitMB"});
  table.known_elsewhere_as("volume-access", {"volumeServerAccess"});
  table.known_elsewhere_as("memory-budget", {"concurrentWriters", "concurrentReaders", "writeBufferSizeMB",
                                             "readerCacheSizeMB", "memoryLimitMB"});
  table.known_elsewhere_as("cache-size", {"cacheCapacityMB"});
  table.known_elsewhere_as("retry-time", {"readRetryTime"});
}

}  // namespace

std::uint64_t Settings::metadata_bytes() const {
  return std::clamp(memory_budget - std::min(memory_budget, kAmpleBuffers), memory_budget / 8, memory_budget / 16 * 9);
}

ClientOptions Settings::client_options() const {
  return {.filers = filers,
          .retry_time = vfs.retry_time,
          .placement = placement,
          .owners = owners,
          .volume_access = volume_access,
          .rdma_mode = rdma_mode,
          .rdma = rdma,
          .chunk_size = chunk_size,
          .fsync_uploads = fsync_uploads,
          .check_ranges = check_ranges,
          .memory = {.read_pool = read_pool_bytes(),
                     .write_pool = write_pool_bytes(),
                     .scratch_pool = scratch_pool_bytes(),
                     .disk_cache_pool = disk_cache_pool_bytes(),
                     .block_sums = block_sums_bytes(),
                     .manifests = manifest_cache_bytes(),
                     .chunk_list = memory_budget / 2},
          .disk_cache = {cache_dir, caches_on_disk() ? cache_size.value_or(kDefaultCacheSize) : 0}};
}

Status Settings::check() const {
  if (filers.empty()) {
    return fail(Errc::kInvalid, "no filer given; add --filer HOST:18888, or FILER=HOST:18888 to the config file");
  }
  if (mount_point.empty() && frontend == FrontendKind::kFuse) {
    return fail(Errc::kInvalid, "--frontend=fuse needs a mount point; add --mount DIR");
  }
  if (!mount_point.empty() && (frontend == FrontendKind::kModule || device_fd)) {
    return fail(Errc::kInvalid, "--mount is for FUSE and {} is for the module; drop one",
                device_fd ? "--device-fd" : "--frontend=kmod");
  }
  if (chunk_size > memory_budget / 8) {
    return fail(Errc::kInvalid,
                "--chunk-size is over an eighth of the memory budget; lower it, or add --memory-budget={}M",
                chunk_size * 8 / kMiB);
  }
  if (cache_dir.empty() && cache_size.value_or(0) > 0) {
    return fail(Errc::kInvalid, "--cache-size needs a directory; add one such as --cache-dir={}", host::kUnitsCacheDir);
  }
  if (vfs.quota > 0 && placement.collection.empty()) {
    return fail(Errc::kInvalid, "--quota limits a collection; name one with --collection");
  }
  if (volume_access == VolumeAccess::kFilerProxy &&
      !std::ranges::all_of(filers, [](const FilerAddress& filer) { return filer.http.has_value(); })) {
    return fail(Errc::kInvalid,
                "--volume-access=filer-proxy needs the filer's HTTP port; write --filer HOST:HTTP_PORT.GRPC_PORT");
  }
  if (volume_access == VolumeAccess::kFilerProxy && rdma_mode == RdmaMode::kRequire) {
    return fail(Errc::kInvalid, "RDMA can't go through the filer; drop --rdma=require or --volume-access=filer-proxy");
  }
  return ops.check();
}

OptionTable define_options(Settings& settings) {
  OptionTable table("sw-rdma-kd", "Mounts SeaweedFS, and reads it by RDMA wherever it can.");
  add_mounting_options(table, settings);
  table.add({"log-level", "LEVEL", "info", "trace, debug, info, warning or error; debug shows how each read travelled"},
            settings.log_level, log::parse_level);
  settings.memory_budget = std::clamp(usable_memory() / 2 / kMiB * kMiB, kMinBudget, kDefaultBudget);
  table.add({"memory-budget", "SIZE", "", "For buffers and cached names; 512MiB, or half the usable memory if less"},
            settings.memory_budget, [](std::string_view text) { return parse_size(text, kMinBudget, 1024 * kGiB); });
  table.add({"cache-dir", "DIR", "", "A directory on a local disk, to keep chunks in across restarts"},
            settings.cache_dir, parse_cache_dir);
  table.add({"cache-size", "SIZE", "", "The most that --cache-dir holds; 10GiB unless given, and 0 turns it off"},
            settings.cache_size, parse_cache_size);
  table.add(
      {"retry-time", "DURATION", "60s", "How long a call waits for a cluster that does not answer; hard is for ever"},
      settings.vfs.retry_time, parse_retry_time);
  add_file_options(table, settings);
  add_storage_options(table, settings);
  table.add({"rdma", "MODE", "auto", "auto, off, or require: mount only once an RDMA connection has been made"},
            settings.rdma_mode, parse_rdma_mode);
  add_rdma_reader_options(table, settings.rdma);
  telemetry::add_options(table, settings.ops);
  telemetry::add_event_options(table, settings.ops);
  add_foreign_names(table);
  return table;
}

}  // namespace sw
