#include "ctl/commands.h"
#include "ctl/paths.h"
#include "ctl/text.h"

namespace sw::ctl {
namespace {

std::string show_report(const std::string& path, const Json& report) {
  Table chunks("rrlll");
  chunks.add({"OFFSET", "SIZE", "FILE ID", "SERVERS", "PATH"});
  for (const Json& chunk : part_at(report, "/chunks")) {
    std::string servers;
    for (const Json& server : part_at(chunk, "/servers")) servers += (servers.empty() ? "" : ",") + text_at(server, "");
    chunks.add({part_at(chunk, "/offset").dump(), as_size(number_at(chunk, "/size")), text_at(chunk, "/file_id"),
                servers, part_at(chunk, "/eligible") == true ? "RDMA" : "HTTP: " + text_at(chunk, "/reason")});
  }
  const double eligible = number_at(report, "/eligible_bytes");
  double all = eligible;
  for (const Json& bytes : part_at(report, "/ineligible_bytes")) all += number_at(bytes, "");
  Table totals("rrl");
  totals.add({as_size(eligible), as_share(eligible, all), "eligible for RDMA"});
  for (const auto& item : part_at(report, "/ineligible_bytes").items()) {
    totals.add({as_size(number_at(item.value(), "")), as_share(number_at(item.value(), ""), all),
                "not eligible: " + item.key()});
  }
  if (const double cached = number_at(report, "/cached_bytes"); report.contains("cached_bytes")) {
    totals.add({as_size(cached), as_share(cached, all), "in the disk cache"});
  }
  if (const double slow = number_at(report, "/optimizable_bytes"); slow > 0) {
    totals.add({as_size(slow), as_share(slow, all), "would read faster after `sw-rdma-ctl optimize`"});
  }
  return line(fmt::format("{} ({} in the filer): files {}, chunks {}", path, text_at(report, "/path"),
                          as_count(number_at(report, "/files")), as_count(number_at(report, "/chunk_count")))) +
         (chunks.rows() > 1 ? chunks.str() + "\n" : "") + totals.str();
}

}  // namespace

Result<bool> explain(const Arguments& given) {
  return ask_about_each(given, "explain", {{"recursive", given.recursive}}, show_report);
}

}  // namespace sw::ctl
