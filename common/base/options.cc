#include "common/base/options.h"

#include <cxxopts.hpp>

#include <algorithm>
#include <iostream>
#include <iterator>
#include <numeric>
#include <stdexcept>

#include "common/base/option_manuals.h"
#include "common/base/parse.h"

namespace sw {
namespace {

// cxxopts matches arguments with std::regex, which recurses once per character.
constexpr std::size_t kMaxArgumentLength = 4096;

constexpr std::size_t kMaxComparedNameLength = 64;

constexpr const char* kHelpText = "Print this help";
constexpr const char* kVersionText = "Print the version";
constexpr std::string_view kGenerate = "--generate=";

// Two neighbours that have changed places count as one edit.
std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector edits(from.size() + 1, std::vector<std::size_t>(to.size() + 1));
  std::iota(edits[0].begin(), edits[0].end(), 0);
  for (std::size_t i = 1; i <= from.size(); ++i) {
    edits[i][0] = i;
    for (std::size_t j = 1; j <= to.size(); ++j) {
      const std::size_t replaced = edits[i - 1][j - 1] + (from[i - 1] == to[j - 1] ? 0 : 1);
      edits[i][j] = std::min({replaced, edits[i - 1][j] + 1, edits[i][j - 1] + 1});
      if (i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1]) {
        edits[i][j] = std::min(edits[i][j], edits[i - 2][j - 2] + 1);
      }
    }
  }
  return edits.back().back();
}

std::string loosely(std::string_view name) {
  std::string word = lowercase(name);
  std::ranges::replace_if(word, [](char c) { return c == '_' || c == '.'; }, '-');
  return word;
}

// SeaweedFS's own programs take "-port 8080", so people type that here too.
std::string with_two_dashes(std::string_view argument) {
  const bool long_with_one_dash = argument.size() > 2 && argument[0] == '-' && std::isalpha(argument[1]) != 0;
  return (long_with_one_dash ? "-" : "") + std::string(argument);
}

std::vector<std::string> values_of(const OptionValues& options, std::string_view name) {
  std::vector<std::string> values;
  for (const OptionValue& option : options) {
    if (option.name == name) values.push_back(option.value);
  }
  return values;
}

}  // namespace

std::set<std::string> changed_options(const OptionValues& before, const OptionValues& after) {
  std::set<std::string> names;
  for (const OptionValue& option : overlay(before, after)) {
    if (values_of(before, option.name) != values_of(after, option.name)) names.insert(option.name);
  }
  return names;
}

OptionValues overlay(OptionValues lower, const OptionValues& upper) {
  std::erase_if(lower, [&](const OptionValue& each) { return last_value(upper, each.name).has_value(); });
  lower.insert(lower.end(), upper.begin(), upper.end());
  return lower;
}

std::optional<std::string> last_value(const OptionValues& given, std::string_view name) {
  const auto found = std::ranges::find(given.rbegin(), given.rend(), name, &OptionValue::name);
  return found == given.rend() ? std::nullopt : std::optional(found->value);
}

OptionTable::OptionTable(std::string program, std::string summary, std::vector<Command> commands)
    : program_(std::move(program)), summary_(std::move(summary)), commands_(std::move(commands)) {}

void OptionTable::add(Spec spec, Setter set) {
  if (!spec.default_value.empty() && !set(spec.default_value)) throw std::logic_error("bad default: " + spec.name);
  options_.push_back({std::move(spec), std::move(set)});
}

Status OptionTable::apply(const OptionValues& given) const {
  for (const auto& [name, value, origin] : given) {
    const auto option = std::ranges::find(options_, name, [](const Option& known) { return known.spec.name; });
    if (option == options_.end()) return unknown(name);
    const Status status = option->set(value);
    if (!status) return fail(Errc::kInvalid, "{}: {}", origin, status.error().message);
  }
  return {};
}

std::vector<OptionTable::Spec> OptionTable::specs() const {
  std::vector<Spec> all(options_.size());
  std::ranges::transform(options_, all.begin(), &Option::spec);
  return all;
}

const OptionTable::Spec* OptionTable::find(std::string_view name) const {
  const auto option =
      std::ranges::find(options_, loosely(name), [](const Option& known) { return loosely(known.spec.name); });
  return option == options_.end() ? nullptr : &option->spec;
}

void OptionTable::known_elsewhere_as(std::string_view option, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) foreign_names_.emplace(loosely(name), option);
}

std::optional<std::string> OptionTable::suggest(std::string_view name, std::vector<std::string> others) const {
  const std::string wanted = loosely(name.substr(0, kMaxComparedNameLength));
  if (const auto foreign = foreign_names_.find(wanted); foreign != foreign_names_.end()) return foreign->second;
  for (const Option& option : options_) others.push_back(option.spec.name);
  const auto distance = [&](const std::string& known) { return edit_distance(wanted, loosely(known)); };
  const auto best = std::ranges::min_element(others, {}, distance);
  // In a short word, one other letter makes another word.
  const std::size_t likely = std::min<std::size_t>(wanted.size() / 4, 2);
  return best != others.end() && distance(*best) <= likely ? std::optional(*best) : std::nullopt;
}

Error OptionTable::unknown(std::string_view name) const {
  const auto meant = suggest(name);
  return fail(Errc::kInvalid, "unknown option --{}; {}--help lists them all", name,
              meant ? fmt::format("did you mean --{}? ", *meant) : "");
}

Result<OptionTable::Request> OptionTable::parse_command_line(int argc, const char* const* argv) const {
  SW_ASSIGN(const auto given, read_command_line(argc, argv));
  if (!given) return Request::kExit;
  SW_TRY(apply(*given));
  return Request::kRun;
}

Result<std::string> OptionTable::generate(std::string_view format, std::vector<std::string> aliases) const {
  ProgramDescription program{std::move(aliases), commands_, specs()};
  program.names.insert(program.names.begin(), program_);
  program.options.push_back({.name = "help", .help = kHelpText});
  program.options.push_back({.name = "version", .help = kVersionText});
  if (format == "man") return man_page(program, std::string(std::istreambuf_iterator<char>(std::cin), {}));
  if (format == "bash") return bash_completion(program);
  if (format == "zsh") return zsh_completion(program);
  return fail(Errc::kInvalid, "--generate: '{}' is not a format; use man, bash or zsh", format);
}

Result<std::optional<OptionValues>> OptionTable::read_command_line(int argc, const char* const* argv) const {
  if (argc > 1 && std::string_view(argv[1]).starts_with(kGenerate)) {
    SW_ASSIGN(const std::string text, generate(argv[1] + kGenerate.size(), {argv + 2, argv + argc}));
    fmt::print("{}", text);
    return std::nullopt;
  }
  cxxopts::Options parser(program_, summary_);
  parser.allow_unrecognised_options().set_width(120);
  for (const auto& [spec, setter] : options_) {
    const auto value = cxxopts::value<std::string>();
    if (spec.value_name.empty()) value->implicit_value("true");
    if (!spec.default_value.empty()) value->default_value(spec.default_value);
    parser.add_options()(spec.name, spec.help, value, spec.value_name.empty() ? "BOOL" : spec.value_name);
  }
  parser.add_options()("h,help", kHelpText)("version", kVersionText);

  std::vector<std::string> words;
  for (int i = 0; i < argc; ++i) {
    words.push_back(with_two_dashes(argv[i]));
    if (words.back().size() > kMaxArgumentLength) {
      return fail(Errc::kInvalid, "argument {} is too long; keep it within {} bytes", i, kMaxArgumentLength);
    }
  }
  std::vector<const char*> pointers(words.size());
  std::ranges::transform(words, pointers.begin(), &std::string::c_str);

  try {
    const auto parsed = parser.parse(argc, pointers.data());
    if (parsed.count("help") != 0 || parsed.count("version") != 0) {
      fmt::print("{}\n", parsed.count("help") != 0 ? parser.help() : program_ + " " SW_VERSION);
      return std::nullopt;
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
    OptionValues given;
    for (const auto& argument : parsed.arguments()) {
      given.push_back({argument.key(), argument.value(), "--" + argument.key()});
    }
    return given;
  } catch (const cxxopts::exceptions::exception& problem) {
    return fail(Errc::kInvalid, "{}; see --help", problem.what());
  }
}

}  // namespace sw
