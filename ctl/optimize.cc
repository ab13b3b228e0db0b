#include "ctl/commands.h"
#include "ctl/paths.h"
#include "ctl/text.h"

namespace sw::ctl {
namespace {

std::string show_optimized(const std::string& path, const Json& report) {
  for (const Json& failure : part_at(report, "/failed"))
    complain(text_at(failure, "/path"), text_at(failure, "/error"));
  const double failures = number_at(report, "/failures");
  return line(fmt::format("{}: {} {} in {} chunks of {} files, out of {} files{}", path,
                          part_at(report, "/dry_run") == true ? "would rewrite" : "rewrote",
                          as_size(number_at(report, "/bytes")), as_count(number_at(report, "/chunks")),
                          as_count(number_at(report, "/changed_files")), as_count(number_at(report, "/files")),
                          failures == 0 ? "" : fmt::format("; {} failed", as_count(failures))));
}

}  // namespace

Result<bool> optimize(const Arguments& given) {
  return ask_about_each(given, "optimize", {{"dry_run", given.dry_run}}, show_optimized);
}

}  // namespace sw::ctl
