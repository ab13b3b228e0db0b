#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/base/result.h"

namespace sw {

// One option as somebody gave it.
struct OptionValue {
  std::string name;  // as the table spells it
  std::string value;
  std::string origin;  // how errors refer to it: "--filer", "/etc/x:3: FILER"
};

using OptionValues = std::vector<OptionValue>;

// An option that `upper` has loses all its values from `lower`, so a list is replaced and not extended.
OptionValues overlay(OptionValues lower, const OptionValues& upper);

std::optional<std::string> last_value(const OptionValues& given, std::string_view name);

// The options whose values differ.
std::set<std::string> changed_options(const OptionValues& before, const OptionValues& after);

// A program's options, each defined once: its name, help, default and how its text becomes a value.
// The table refers to the variables it fills, which must outlive it.
class OptionTable {
 public:
  using Setter = std::function<Status(std::string_view)>;

  struct Spec {
    std::string name;           // without dashes
    std::string value_name;     // "DIR"; empty for a switch, which also takes =true and =false
    std::string default_value;  // set at once if not empty
    std::string help;
  };

  struct Command {
    std::string name;
    std::string operands;
    std::string help;
  };

  enum class Request { kRun, kExit };

  // `commands` are only for the man page and the completions.
  OptionTable(std::string program, std::string summary, std::vector<Command> commands = {});

  // `set` is called once for each time that the option is given.
  void add(Spec spec, Setter set);

  // `parse` maps text to a Result whose value can be assigned to `target`.
  template <typename T, typename Parse>
  void add(Spec spec, T& target, Parse parse) {
    add(std::move(spec), [&target, parse](std::string_view text) -> Status {
      SW_ASSIGN(target, parse(text));
      return {};
    });
  }

  // An unknown name is kInvalid, with any suggestion in the message.
  Status apply(const OptionValues& given) const;

  std::vector<Spec> specs() const;

  // Letter case does not count, and '-', '_' and '.' are all alike. Null if there is no such option.
  const Spec* find(std::string_view name) const;

  // Has suggest() answer `option` for another program's name for it.
  void known_elsewhere_as(std::string_view option, std::initializer_list<std::string_view> names);

  // The option, or the one of `others`, for which `name` is a likely slip or another program's name. A guess beyond
  // that could lead to an option that does harm.
  std::optional<std::string> suggest(std::string_view name, std::vector<std::string> others = {}) const;

  // Sets nothing. Answers --help and --version itself, on stdout, and then returns nothing. So it does for the
  // build's `--generate=man|bash|zsh [ALIAS...]`, of which the first fills in the page on stdin.
  Result<std::optional<OptionValues>> read_command_line(int argc, const char* const* argv) const;

  // Reads and applies it; kExit after --help or --version.
  Result<Request> parse_command_line(int argc, const char* const* argv) const;

 private:
  struct Option {
    Spec spec;
    Setter set;
  };

  Error unknown(std::string_view name) const;
  Result<std::string> generate(std::string_view format, std::vector<std::string> aliases) const;

  std::string program_;
  std::string summary_;
  std::vector<Command> commands_;
  std::vector<Option> options_;
  std::map<std::string, std::string> foreign_names_;
};

// The parser for options that take any text.
inline Result<std::string> any_text(std::string_view text) {
  return std::string(text);
}

}  // namespace sw
