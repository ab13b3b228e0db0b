#include "common/telemetry/views/outbox.h"

#include <fcntl.h>
#include <poll.h>

#include <cerrno>
#include <climits>

#include "common/base/interrupt.h"
#include "common/base/log.h"
#include "common/base/mutex.h"
#include "common/base/unique_fd.h"
#include "common/net/http_client.h"
#include "common/seaweed/file_id.h"
#include "common/security/tls_context.h"

namespace sw::telemetry {
namespace {

using namespace std::chrono_literals;

constexpr Duration kWebhookStall = 5s;
constexpr Duration kWebhookTimeout = 30s;
constexpr Duration kResolveAgainAfter = 30s;

Result<Sink::Deliver> webhook(const Url& url) {
  std::shared_ptr<SSL_CTX> tls;
  if (url.https) {
    SW_ASSIGN(tls, make_tls_context({}, true));
  }
  const std::shared_ptr<HttpClient> http = make_http_client(system_clock());
  return Sink::Deliver([url, tls, http](const std::string& message) -> Status {
    const std::array body = {as_bytes(message)};
    const auto response = http->send({.method = "POST",
                                      .server = url.server,
                                      .target = url.target,
                                      .headers = "Content-Type: application/json\r\n",
                                      .body = body,
                                      .stall_limit = kWebhookStall,
                                      .plain = true,
                                      .tls = tls.get()});
    // The cure that follows a semicolon is meant for the cluster's servers.
    if (!response) {
      const auto& [code, why, cause] = response.error();
      return fail(code, "{}: {}", url.server, why.substr(0, why.find(';')));
    }
    static_cast<void>((*response)->text(4 * kKiB));  // so that the connection can be used again
    const unsigned status = (*response)->status();
    if (status / 100 == 2) return {};
    return fail(status == 429 || status >= 500 ? Errc::kUnavailable : Errc::kIo, "{} says HTTP {}", url.server, status);
  });
}

class Datagrams {
 public:
  explicit Datagrams(HostPort server) : server_(std::move(server)) {}

  Status send(const std::string& message) {
    if (const Instant now = system_clock().now(); now >= stale_at_) {
      stale_at_ = now + kResolveAgainAfter;
      connected_ = connect();
    }
    SW_TRY(connected_);
    if (::send(socket_.get(), message.data(), message.size(), MSG_DONTWAIT) >= 0) return {};
    return system_error(server_.str(), errno);
  }

 private:
  Status connect() {
    SW_ASSIGN(const auto found, resolve(server_));
    socket_.reset(::socket(found.front().storage.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    if (socket_ && ::connect(socket_.get(), found.front().get(), found.front().length) == 0) return {};
    return system_error(server_.str(), errno);
  }

  const HostPort server_;
  UniqueFd socket_;
  Status connected_;
  Instant stale_at_;
};

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace

class Outbox::LogFile {
 public:
  explicit LogFile(std::string path) : path_(std::move(path)) {}

  // Without blocking, since it may be a pipe.
  Status open() {
    UniqueFd file(::open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK | O_CLOEXEC, 0640));
    if (!file) return system_error("cannot open the access log " + path_, errno);
    const MutexLock lock(mutex_);
    file_ = std::make_shared<UniqueFd>(std::move(file));
    return {};
  }

  // For one thread.
  Status append(const std::string& line) {
    MutexLock lock(mutex_);
    const auto file = file_;
    lock.unlock();
    if (!file) return fail(Errc::kIo, "{} is not open", path_);
    const std::string text = torn_ ? '\n' + line : line;
    for (std::string_view left = text; !left.empty();) {
      const ssize_t count = ::write(file->get(), left.data(), left.size());
      if (count > 0) {
        torn_ = left[count - 1] != '\n';
        left.remove_prefix(count);
      } else if (errno == EAGAIN) {
        SW_TRY(await_descriptor(file->get(), POLLOUT, 1min));
      } else if (errno != EINTR) {
        return system_error(path_, errno);
      }
    }
    return {};
  }

 private:
  const std::string path_;
  bool torn_ = false;  // a full disk has cut a line short
  Mutex mutex_;
  std::shared_ptr<UniqueFd> file_ SW_GUARDED_BY(mutex_);
};

Outbox::Outbox(Origin origin) : origin_(std::move(origin)) {}

Result<std::unique_ptr<Outbox>> Outbox::open(const Options& options, std::string daemon, bool best_effort) {
  std::unique_ptr<Outbox> outbox(new Outbox({host_name(), std::move(daemon)}));
  SW_TRY(outbox->add_sinks(options, best_effort));
  return outbox;
}

Status Outbox::add_sinks(const Options& options, bool best_effort) {
  if (!options.access_log.empty()) {
    access_log_ = std::make_unique<LogFile>(options.access_log);
    if (const Status opened = access_log_->open(); !opened) {
      const Error error = fail(Errc::kInvalid, "{}; give --access-log a file in a directory that this daemon may write",
                               opened.error().message);
      if (!best_effort) return error;
      log::error("{}, and reload", error.message);
    }
    for_lines_.push_back(
        &sinks_.emplace_back("access log", 0s, [this](const std::string& line) { return access_log_->append(line); }));
  }
  if (options.log_webhook) {
    SW_ASSIGN(auto post, webhook(*options.log_webhook));
    for_lines_.push_back(&sinks_.emplace_back("log webhook", kWebhookTimeout, std::move(post)));
  }
  if (options.event_webhook) {
    SW_ASSIGN(auto post, webhook(*options.event_webhook));
    for_events_ = &sinks_.emplace_back("event webhook", kWebhookTimeout, std::move(post));
  }
  const auto add_statsd = [this](std::string_view kind, const HostPort& server, StatsdDialect dialect) {
    const auto send = [out = std::make_shared<Datagrams>(server)](const std::string& text) { return out->send(text); };
    for_statsd_.emplace_back(&sinks_.emplace_back(fmt::format("{} server {}", kind, server), 0s, send), dialect);
  };
  for (const HostPort& server : options.statsd_servers) add_statsd("statsd", server, StatsdDialect::kPlain);
  for (const HostPort& server : options.dogstatsd_servers) add_statsd("dogstatsd", server, StatsdDialect::kDatadog);
  return {};
}

Outbox::~Outbox() {
  const Instant give_up = system_clock().now() + drain_timeout_;
  for (Sink& sink : sinks_) sink.close(give_up);
}

void Outbox::record(const TransferRecord& transfer) {
  transfers_.at(raw(transfer.action)).at(raw(transfer.outcome)).add();
  const std::string line = for_lines_.empty() ? "" : as_json_line(transfer, origin_);
  for (Sink* sink : for_lines_) sink->send(line);
  for (const auto& [sink, dialect] : for_statsd_) sink->send(as_statsd(transfer, dialect));
}

void Outbox::record(const CommitRecord& commit) {
  if (for_events_ != nullptr) for_events_->send(as_s3_event(commit, origin_));
}

void Outbox::reopen_access_log() {
  if (const Status opened = access_log_ ? access_log_->open() : Status(); !opened) {
    log::error("{}", opened.error().message);
  }
}

void Outbox::add_totals(Json& totals) const {
  for (std::size_t action = 0; action < kActionNames.size(); ++action) {
    for (std::size_t outcome = 0; outcome < kOutcomeNames.size(); ++outcome) {
      totals["transfers"][kActionNames.at(action)][kOutcomeNames.at(outcome)] =
          transfers_.at(action).at(outcome).value();
    }
  }
  Json& sinks = totals["sinks"] = Json::object();
  for (const Sink& sink : sinks_) sinks[sink.name()] = {{"sent", sink.sent()}, {"dropped", sink.dropped()}};
}

}  // namespace sw::telemetry
