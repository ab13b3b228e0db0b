#include "common/base/options.h"

#include <cxxopts.hpp>

#include <algorithm>
#include <numeric>
#include <stdexcept>

#include "common/base/parse.h"

namespace sw {
namespace {

// cxxopts matches arguments with std::regex, which recurses once per character.
constexpr std::size_t kLongestArgument = 4096;

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

// SeaweedFS's own programs take "-port 8080", so people type that here too.
std::string with_two_dashes(std::string_view argument) {
  const bool long_with_one_dash = argument.size() > 2 && argument[0] == '-' && std::isalpha(argument[1]) != 0;
  return (long_with_one_dash ? "-" : "") + std::string(argument);
}

}  // namespace

OptionTable::OptionTable(std::string program, std::string summary)
    : program_(std::move(program)), summary_(std::move(summary)) {}

void OptionTable::add(Spec spec, Setter set) {
  if (!spec.default_value.empty() && !set(spec.default_value)) throw std::logic_error("bad default: " + spec.name);
  options_.push_back({std::move(spec), std::move(set)});
}

Status OptionTable::set(std::string_view name, std::string_view value) const {
  const auto option = std::ranges::find(options_, name, [](const Option& known) { return known.spec.name; });
  if (option == options_.end()) return unknown(name);
  const Status status = option->set(value);
  if (!status) return fail(Errc::kInvalid, "--{}: {}", name, status.error().message);
  return {};
}

Error OptionTable::unknown(std::string_view name) const {
  const std::string wanted = lowercase(name);
  const auto nearest = std::ranges::min_element(
      options_, {}, [&](const Option& option) { return edit_distance(wanted, option.spec.name); });
  return fail(Errc::kInvalid, "unknown option --{}; did you mean --{}? --help lists them all", name,
              nearest == options_.end() ? "help" : nearest->spec.name);
}

Result<OptionTable::Request> OptionTable::parse_command_line(int argc, const char* const* argv) const {
  cxxopts::Options parser(program_, summary_);
  parser.allow_unrecognised_options().set_width(120);
  for (const auto& [spec, setter] : options_) {
    const auto value = cxxopts::value<std::string>();
    if (spec.value_name.empty()) value->implicit_value("true");
    if (!spec.default_value.empty()) value->default_value(spec.default_value);
    parser.add_options()(spec.name, spec.help, value, spec.value_name.empty() ? "BOOL" : spec.value_name);
  }
  parser.add_options()("h,help", "Print this help")("version", "Print the version");

  std::vector<std::string> words;
  for (int i = 0; i < argc; ++i) {
    words.push_back(with_two_dashes(argv[i]));
    if (words.back().size() > kLongestArgument) {
      return fail(Errc::kInvalid, "argument {} is too long; keep it within {} bytes", i, kLongestArgument);
    }
  }
  std::vector<const char*> pointers(words.size());
  std::ranges::transform(words, pointers.begin(), &std::string::c_str);

  try {
    const auto parsed = parser.parse(argc, pointers.data());
    if (parsed.count("help") != 0 || parsed.count("version") != 0) {
      fmt::print("{}\n", parsed.count("help") != 0 ? parser.help() : program_ + " " SW_VERSION);
      return Request::kExit;
    }
    for (const auto& argument : parsed.arguments()) {
      if (argument.value().starts_with("--")) {
        return fail(Errc::kInvalid, "--{} needs a value; give it before {}", argument.key(), argument.value());
      }
    }
    if (!parsed.unmatched().empty()) {
      const std::string_view word = parsed.unmatched().front();
      const auto start = word.find_first_not_of('-');
      if (start > 0 && start != std::string_view::npos) return unknown(word.substr(start, word.find('=') - start));
      return fail(Errc::kInvalid, "unexpected argument '{}'; write options as --name=value, see --help", word);
    }
    for (const auto& argument : parsed.arguments()) SW_TRY(set(argument.key(), argument.value()));
  } catch (const cxxopts::exceptions::exception& problem) {
    return fail(Errc::kInvalid, "{}; see --help", problem.what());
  }
  return Request::kRun;
}

}  // namespace sw
