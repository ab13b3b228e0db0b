#include <map>
#include <thread>

#include "ctl/commands.h"
#include "ctl/daemons.h"
#include "ctl/terminal.h"
#include "ctl/text.h"

namespace sw::ctl {
namespace {

constexpr std::size_t kMaxRows = 5;

struct Sample {
  Instant taken;
  Json status;
  Json files;
};

Result<Sample> sample(const Daemon& daemon) {
  Sample made{system_clock().now()};
  SW_ASSIGN(made.status, daemon.call("status"));
  if (daemon.kind != "mount") return made;
  SW_ASSIGN(const Json active, daemon.call("files"));
  made.files = part_at(active, "/files");
  return made;
}

// One row, from an IoTotals that has grown by this much.
Json rate_of(const std::string& name, const Json& grown, double seconds) {
  return {{"name", name},
          {"bytes_per_second", number_at(grown, "/bytes_transferred") / seconds},
          {"operations_per_second", number_at(grown, "/operations") / seconds},
          {"p50_ns", latency_of(grown, 0.5)},
          {"p90_ns", latency_of(grown, 0.9)},
          {"p99_ns", latency_of(grown, 0.99)}};
}

void add_to(Json& sum, const Json& totals) {
  if (totals.is_null()) return;
  for (const char* key : {"bytes_transferred", "operations"})
    sum[key] = number_at(sum, std::string("/") + key) + number_at(totals, std::string("/") + key);
  for (std::size_t at = 0; at < telemetry::kLatencyBuckets; ++at) {
    const std::string place = fmt::format("/latency_histogram/{}", at);
    sum["latency_histogram"][at] = static_cast<std::uint64_t>(number_at(sum, place) + number_at(totals, place));
  }
}

Json busiest(const Json& by_name, double seconds) {
  const auto load = [](const Json& row) {
    return std::pair(number_at(row, "/bytes_per_second"), number_at(row, "/operations_per_second"));
  };
  std::vector<Json> rows;
  for (const auto& item : by_name.items()) rows.push_back(rate_of(item.key(), item.value(), seconds));
  std::erase_if(rows, [&](const Json& row) { return load(row) == std::pair(0.0, 0.0); });
  std::ranges::sort(rows, [&](const Json& one, const Json& other) {
    return std::pair(load(other), text_at(one, "/name")) < std::pair(load(one), text_at(other, "/name"));
  });
  rows.resize(std::min(rows.size(), kMaxRows));
  return rows;
}

Json bytes_by_file(const Json& now, const Json& before) {
  const auto key_of = [](const Json& file) { return part_at(file, "/handle").dump() + text_at(file, "/action"); };
  std::map<std::string, double> earlier;
  for (const Json& file : before) earlier[key_of(file)] = number_at(file, "/bytes");
  Json grown = Json::object();
  for (const Json& file : now) {
    Json& sum = grown[text_at(file, "/path")];
    sum["bytes_transferred"] = number_at(sum, "/bytes_transferred") + number_at(file, "/bytes") - earlier[key_of(file)];
  }
  return grown;
}

Json rates_between(const Sample& before, const Sample& now) {
  const double seconds = std::chrono::duration<double>(now.taken - before.taken).count();
  const Json grown = telemetry::growth(now.status, before.status);
  if (text_at(now.status, "/kind") != "mount") {
    return {{"transports", Json::array({rate_of("granted", part_at(grown, "/totals/read"), seconds)})},
            {"clients", busiest(part_at(grown, "/clients"), seconds)},
            {"volumes", busiest(part_at(grown, "/volumes"), seconds)}};
  }
  Json transports = Json::array();
  Json servers = Json::object();
  for (const auto& [name, place] :
       {std::pair("RDMA read", "/rdma/read"), {"HTTP read", "/http/read"}, {"HTTP write", "/http/write"}}) {
    Json sum;
    for (const auto& item : part_at(grown, "/totals/servers").items()) {
      add_to(sum, part_at(item.value(), place));
      add_to(servers[item.key()], part_at(item.value(), place));
    }
    transports.push_back(rate_of(name, sum, seconds));
  }
  return {{"transports", transports},
          {"operations", busiest(part_at(grown, "/totals/requests"), seconds)},
          {"servers", busiest(servers, seconds)},
          {"files", busiest(bytes_by_file(now.files, before.files), seconds)}};
}

std::string show_rates(const Daemon& daemon, const Json& rates) {
  if (rates.contains("error")) return line(daemon.title() + ": " + text_at(rates, "/error")) + "\n";
  Table table("lrrrrr");
  for (const auto& [key, heading] : {std::pair("transports", "TRANSPORT"),
                                     {"operations", "OPERATION"},
                                     {"servers", "SERVER"},
                                     {"clients", "CLIENT"},
                                     {"volumes", "VOLUME"}}) {
    if (!rates.contains(key)) continue;
    table.add({heading, "BYTES/S", "OPS/S", "P50", "P90", "P99"});
    for (const Json& row : rates[key]) {
      table.add({"  " + text_at(row, "/name"),
                 heading == std::string("OPERATION") ? "" : as_size(number_at(row, "/bytes_per_second")),
                 as_count(number_at(row, "/operations_per_second")), as_time(number_at(row, "/p50_ns")),
                 as_time(number_at(row, "/p90_ns")), as_time(number_at(row, "/p99_ns"))});
    }
  }
  Table files("rl");
  if (rates.contains("files")) files.add({"BYTES/S", "FILE"});
  for (const Json& row : part_at(rates, "/files"))
    files.add({as_size(number_at(row, "/bytes_per_second")), text_at(row, "/name")});
  return line(daemon.title()) + table.str() + files.str() + "\n";
}

}  // namespace

Result<bool> top(const Arguments& given) {
  SW_ASSIGN(std::vector<Daemon> daemons, find_daemons(given));
  std::optional<Screen> screen;
  if (!given.json && !given.count && ::isatty(STDOUT_FILENO) != 0) screen.emplace();
  std::map<std::string, Sample> earlier;  // by socket, which a daemon's successor does not share
  for (std::uint64_t round = 0;; ++round) {
    Json all = Json::array();
    std::string text;
    std::map<std::string, Sample> latest;
    for (const Daemon& daemon : daemons) {
      const auto now = sample(daemon);
      if (now) latest[daemon.socket] = *now;
      if (now && !earlier.contains(daemon.socket)) continue;
      const Json rates = now ? rates_between(earlier[daemon.socket], *now) : Json{{"error", now.error().message}};
      all.push_back(daemon.label(rates));
      text += show_rates(daemon, rates);
    }
    earlier = std::move(latest);
    if (screen) {
      screen->show(line(fmt::format("sw-rdma-ctl top, every {}; q quits",
                                    as_time(static_cast<double>(telemetry::in_nanoseconds(given.interval))))) +
                   "\n" + text);
      if (!screen->wait(given.interval)) return true;
    } else {
      if (round > 0) print(given.json ? telemetry::to_line({{"daemons", all}}) : text);
      if (round == given.count) return true;
      std::this_thread::sleep_for(given.interval);
    }
    const auto found = find_daemons(given);
    daemons = found ? *found : std::vector<Daemon>();
  }
}

}  // namespace sw::ctl
