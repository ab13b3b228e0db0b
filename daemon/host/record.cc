#include "daemon/host/record.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>

#include "common/base/escape.h"
#include "common/base/parse.h"
#include "common/base/small_file.h"
#include "daemon/host/units.h"

namespace sw::host {
namespace {

constexpr std::string_view kVersionLine = "version=1";
constexpr std::string_view kOptionPrefix = "--";
constexpr std::array<std::string_view, 3> kPhases = {"starting", "serving", "stopping"};

std::string line(std::string_view name, std::string_view value) {
  return fmt::format("{}={}\n", name, hex_escape(value, "/:.,-_=@[]"));
}

}  // namespace

std::string Record::encode() const {
  std::string text = fmt::format("{}\n", kVersionLine);
  text += line("phase", kPhases.at(static_cast<std::size_t>(phase)));
  text += line("from-helper", from_helper ? "true" : "false");
  text += line("device", std::to_string(device));
  text += line("failure", failure);
  for (const OptionValue& option : options) text += line(fmt::format("{}{}", kOptionPrefix, option.name), option.value);
  return text;
}

Result<Record> Record::decode(std::string_view text, const std::filesystem::path& origin) {
  const std::vector<std::string> lines = split_list(text, '\n');
  if (lines.empty() || lines.front() != kVersionLine) {
    return fail(Errc::kUnsupported, "{} is damaged, or from another release; unmount and mount again", origin.string());
  }
  Record record;
  for (const std::string_view field : lines) {
    const std::string_view name = field.substr(0, field.find('='));
    const std::string value = hex_unescape(field.substr(std::min(name.size() + 1, field.size())));
    if (name.starts_with(kOptionPrefix)) {
      record.options.push_back({std::string(name.substr(kOptionPrefix.size())), value, std::string(name)});
    } else if (const auto* const known = std::ranges::find(kPhases, value); name == "phase" && known != kPhases.end()) {
      record.phase = static_cast<Phase>(known - kPhases.begin());
    } else if (name == "from-helper") {
      record.from_helper = value == "true";
    } else if (name == "device") {
      record.device = parse_digits(value).value_or(0);
    } else if (name == "failure") {
      record.failure = value;
    }
  }
  return record;
}

Result<FoundRecord> read_record(const std::filesystem::path& path) {
  while (true) {
    const UniqueFd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
    struct flock holder{.l_type = F_RDLCK, .l_whence = SEEK_SET};
    struct stat status{};
    if (!file || ::fcntl(file.get(), F_GETLK, &holder) != 0 || ::fstat(file.get(), &status) != 0) {
      const int failure = errno;
      return system_error("cannot read " + path.string(), failure, failure == ENOENT ? Errc::kNotFound : Errc::kIo);
    }
    if (status.st_nlink == 0) continue;  // replaced just now, so its lock says nothing
    SW_ASSIGN(const std::string text, read_small_file(file.get(), path));
    SW_ASSIGN(Record record, Record::decode(text, path));
    const bool running = holder.l_type != F_UNLCK;
    return FoundRecord{std::move(record), running, running ? std::max(holder.l_pid, 0) : 0};
  }
}

std::optional<FoundRecord> find_fuse_daemon(dev_t device) {
  std::error_code ignored;
  for (const auto& file : std::filesystem::directory_iterator(kUnitsDir, ignored)) {
    if (file.path().extension() != ".record") continue;
    const auto seen = read_record(file.path());
    if (seen && seen->running && seen->record.phase == Record::Phase::kServing && seen->record.device == device) {
      return *seen;
    }
  }
  return std::nullopt;
}

Status Publication::publish(const Record& record) {
  if (path_.empty()) return {};
  SW_ASSIGN(locked_, replace_small_file(path_, record.encode()));
  return {};
}

void Publication::withdraw() {
  if (locked_) ::unlink(path_.c_str());
  locked_.reset();
}

}  // namespace sw::host
