#include "ctl/commands.h"
#include "ctl/daemons.h"
#include "ctl/text.h"

namespace sw::ctl {
namespace {

double read_by(const Json& counters, const std::string& transport) {
  double bytes = 0;
  for (const Json& server : part_at(counters, "/servers"))
    bytes += number_at(server, "/" + transport + "/read/bytes_transferred");
  return bytes;
}

// A table of the last minute beside the totals.
class Figures {
 public:
  explicit Figures(const Json& status) : recent_(part_at(status, "/last_minute")), total_(part_at(status, "/totals")) {
    table_.add({"", "last minute", "total"});
  }

  void add(std::string name, const std::function<std::string(const Json&)>& figure) {
    table_.add({std::move(name), figure(recent_), figure(total_)});
  }
  void add(std::string name, const std::string& pointer, std::string (&format)(double)) {
    add(std::move(name), [&](const Json& counters) { return format(number_at(counters, pointer)); });
  }

  // A row for each key of an object.
  void add_each(std::string_view prefix, const std::string& pointer,
                const std::function<std::string(const Json&)>& figure) {
    for (const auto& item : part_at(total_, pointer).items()) {
      const std::string place = (Json::json_pointer(pointer) / item.key()).to_string();
      add(fmt::format("{}{}", prefix, item.key()),
          [&](const Json& counters) { return figure(part_at(counters, place)); });
    }
  }

  std::string str() {
    add_each("dropped for the ", "/sinks", [](const Json& sink) { return as_count(number_at(sink, "/dropped")); });
    return table_.str();
  }

 private:
  const Json& recent_;
  const Json& total_;
  Table table_{"lrr"};
};

std::string servers_of(const Json& status) {
  Table table("llrrl");
  table.add({"SERVER", "PATH", "READ", "BY RDMA", "WHY"});
  for (const auto& item : part_at(status, "/paths").items()) {
    const Json& counters = part_at(status, (Json::json_pointer("/totals/servers") / item.key()).to_string());
    const double rdma = number_at(counters, "/rdma/read/bytes_transferred");
    const double all = rdma + number_at(counters, "/http/read/bytes_transferred");
    table.add({item.key(), part_at(item.value(), "/rdma") == true ? "RDMA" : "HTTP", as_size(all), as_share(rdma, all),
               text_at(item.value(), "/why")});
  }
  if (table.rows() > 1) return table.str();
  const std::string obstacle = text_at(status, "/rdma_obstacle");
  return line("  No volume server has been used yet." +
              (obstacle.empty() ? "" : " Reads will go by HTTP: " + obstacle));
}

std::string figures_of_mount(const Json& status) {
  Figures figures(status);
  figures.add("share read by RDMA", [](const Json& counters) {
    return as_share(read_by(counters, "rdma"), number_at(counters, "/read/bytes_transferred"));
  });
  figures.add("read by RDMA", [](const Json& counters) { return as_size(read_by(counters, "rdma")); });
  figures.add("read by HTTP", [](const Json& counters) { return as_size(read_by(counters, "http")); });
  figures.add("written", "/write/bytes_transferred", as_size);
  figures.add_each("fallbacks: ", "/fallbacks", [](const Json& fallback) {
    return fmt::format("{} ({})", as_count(number_at(fallback, "/reads")), as_size(number_at(fallback, "/bytes")));
  });
  for (const auto& [name, key] : {std::pair("the filer", "filer"),
                                  {"prepare", "prepare"},
                                  {"READ", "rdma_read"},
                                  {"HTTP", "http"},
                                  {"buffers", "buffers"}}) {
    figures.add(fmt::format("waiting on {}", name), fmt::format("/waits/{}/time_ns", key), as_time);
  }
  figures.add_each("cache hits: ", "/caches", [](const Json& cache) {
    return fmt::format("{} of {}", as_count(number_at(cache, "/hits")),
                       as_count(number_at(cache, "/hits") + number_at(cache, "/misses")));
  });
  return figures.str();
}

std::string notes_on_mount(const Json& status) {
  std::string notes;
  if (status.contains("disk_cache")) {
    notes += line(fmt::format("  Disk cache: {} of {}", as_size(number_at(status, "/disk_cache/used_bytes")),
                              as_size(number_at(status, "/disk_cache/capacity_bytes"))));
  }
  if (const double slow = number_at(status, "/totals/optimizable_bytes"); slow > 0) {
    notes +=
        line(fmt::format("  {} came from chunks that would read faster after `sw-rdma-ctl optimize`", as_size(slow)));
  }
  return notes;
}

std::string show_mount(const Json& status) {
  std::string memory = "  Buffers:";
  for (const auto& item : part_at(status, "/buffers").items()) {
    memory += fmt::format(" {} {} of {},", item.key(), as_size(number_at(item.value(), "/used_bytes")),
                          as_size(number_at(item.value(), "/capacity_bytes")));
  }
  Table pending("rll");
  for (const Json& request : part_at(status, "/pending")) {
    pending.add({as_time(number_at(request, "/age_ns")), text_at(request, "/op"), text_at(request, "/target")});
  }
  return line(fmt::format("  Filer {}, by {}", text_at(status, "/filer"),
                          text_at(status, "/frontend") == "fuse" ? "FUSE" : "the module")) +
         "\n" + servers_of(status) + "\n" + figures_of_mount(status) + "\n" +
         line(fmt::format("{} pinned {}", memory, as_size(number_at(status, "/pinned_bytes")))) +
         notes_on_mount(status) +
         (pending.rows() == 0 ? "  No request is pending.\n"
                              : "  The oldest pending requests:\n" + pending.str("    "));
}

std::string show_exporter(const Json& status) {
  std::string serving;
  for (const Json& address : part_at(status, "/listeners")) serving += " " + text_at(address, "");
  Figures figures(status);
  figures.add("requests", "/read/operations", as_count);
  figures.add("granted", "/read/bytes_transferred", as_size);
  figures.add_each("refused: ", "/refusals", [](const Json& count) { return as_count(number_at(count, "")); });
  figures.add("evictions", "/evictions", as_count);
  figures.add("registrations", "/registrations/operations", as_count);
  figures.add("registration time", "/registrations/latency_ns", as_time);
  figures.add("waiting for room", "/read/queue_wait_ns", as_time);
  return line(serving.empty() ? "  Clients read by HTTP. " + text_at(status, "/rdma_obstacle")
                              : "  Serving RDMA on" + serving) +
         "\n" + figures.str() + "\n" +
         line(fmt::format("  Pinned {} of {}; {} leases; {} clients and {} volumes so far",
                          as_size(number_at(status, "/pinned_bytes")), as_size(number_at(status, "/pin_budget_bytes")),
                          as_count(number_at(status, "/leases")), part_at(status, "/clients").size(),
                          part_at(status, "/volumes").size())) +
         "  A READ passes the exporter by, so it counts only what it has granted.\n";
}

std::string show_status(const Daemon& daemon, const Json& status) {
  std::string out = line(fmt::format("{}: version {}, up {}{}", daemon.title(), text_at(status, "/version"),
                                     as_time(number_at(status, "/uptime_ns")),
                                     part_at(status, "/serving") == true ? "" : ", starting or stopping"));
  if (const std::string outage = text_at(status, "/outage"); !outage.empty()) out += line("  NOT READY: " + outage);
  if (part_at(status, "/grace/holds") == true) {
    const double left = number_at(status, "/grace/left_ns");
    out += line(fmt::format("  In a grace period {}",
                            left == 0 ? "until `sw-rdma-ctl resume`" : "for another " + as_time(left)));
  }
  return out + (daemon.kind == "mount" ? show_mount(status) : show_exporter(status)) + "\n";
}

}  // namespace

Result<bool> status(const Arguments& given) {
  SW_ASSIGN(const auto daemons, find_daemons(given));
  return ask_each(daemons, given, [](const Daemon& daemon) { return daemon.call("status"); }, show_status);
}

}  // namespace sw::ctl
