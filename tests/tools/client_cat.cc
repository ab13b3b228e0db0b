// Prints files through the Client that the daemon uses, with no mount. Each file has a client of its own, and all are
// connected before any is read.
//
//   client-cat FILER SECURITY_FILE PATH [FILER SECURITY_FILE PATH]...
#include <list>

#include "client/client.h"
#include "common/base/log.h"

namespace sw {
namespace {

struct Source {
  Env env;
  std::unique_ptr<Client> client;
  std::unique_ptr<FileReader> file;
};

Status cat(std::span<char*> words) {
  if (words.empty() || words.size() % 3 != 0)
    return fail(Errc::kInvalid, "give FILER SECURITY_FILE PATH, once or more");
  std::list<Source> sources;
  for (; !words.empty(); words = words.subspan(3)) {
    Source& source = sources.emplace_back();
    SW_ASSIGN(const HostPort filer, HostPort::parse(words[0]));
    SW_ASSIGN(const FilerPath path, FilerPath::parse(words[2]));
    SW_TRY(read_security(source.env, words[1]));
    SW_ASSIGN(source.client, Client::connect(source.env, {.filers = {{.grpc = filer}}}));
    SW_ASSIGN(source.file, source.client->open(path));
  }
  std::vector<std::byte> buffer(3 * kMiB);
  for (const Source& source : sources) {
    for (std::uint64_t offset = 0; offset < source.file->content().size; offset += buffer.size()) {
      SW_ASSIGN(const std::size_t count, Client::read(*source.file, offset, buffer));
      if (std::fwrite(buffer.data(), 1, count, stdout) != count) return system_error("cannot print", errno);
    }
    std::uint64_t counted = 0;
    for (const auto& [server, totals] : source.env.stats.server_totals()) counted += totals.http_read.bytes_transferred;
    log::info("{} bytes came by HTTP", counted);
  }
  return {};
}

}  // namespace
}  // namespace sw

int main(int argc, char** argv) {
  const sw::Status done = sw::cat({argv + 1, static_cast<std::size_t>(argc - 1)});
  return done ? 0 : sw::log::report_fatal("client-cat", done.error());
}
