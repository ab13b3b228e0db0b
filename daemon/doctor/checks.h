// The parts of an examination. Private to this directory.
#pragma once

#include <memory>
#include <vector>

#include "client/meta/filer.h"
#include "daemon/doctor/doctor.h"

namespace sw::doctor {

// Volume servers beyond this many, or that are not reached in this time, are left out with a warning.
inline constexpr std::size_t kMaxServers = 256;
inline constexpr Duration kMaxExaminationTime = std::chrono::minutes(3);

struct Examination {
  Env& env;
  const Settings& settings;
  ClientOptions options;  // of `settings`
  const RunningMount* running;
  HttpClient& http;
  Instant give_up;
  telemetry::Findings findings;

  // Warns if it is not.
  bool has_time_for(const HostPort& server);
};

// Bytes of a real file, as HTTP gives them.
struct Sample {
  FilerPath file;
  Chunk chunk;
  VolumeLocation location;
  HostPort server;
  Buffer bytes;
};

void examine_frontend(Examination& exam);
void examine_traffic(Examination& exam);

// Null if no filer answers.
std::unique_ptr<Filer> examine_filer(Examination& exam);

// Returns those that answer.
std::vector<HostPort> examine_volume_servers(Examination& exam, const Filer& filer);

void examine_erasure_coding(Examination& exam, const Filer& filer);

// Nothing if no file that could go by RDMA is found, or it can't be read.
std::optional<Sample> examine_http_read(Examination& exam, Filer& filer);

// The running mount's, or one made for the examination.
struct Reader {
  std::unique_ptr<BufferPool> own_pool;
  std::unique_ptr<DirectReader> own_reader;
  BufferPool* pool = nullptr;
  DirectReader* reader = nullptr;
};

// Nothing if RDMA can't work.
std::optional<Reader> examine_rdma_host(Examination& exam);

void examine_exporters(Examination& exam, const std::vector<HostPort>& servers, const Reader& reader);
void examine_rdma_read(Examination& exam, const Filer& filer, const Sample& sample, const Reader& reader);

}  // namespace sw::doctor
