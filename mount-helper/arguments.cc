#include "mount-helper/arguments.h"

#include <getopt.h>

#include <array>

namespace sw::helper {

Result<Arguments> Arguments::parse(std::span<const std::string> words, std::string_view known_switches) {
  static constexpr std::array<option, 3> kLongNames = {
      {{"help", no_argument, nullptr, 'h'}, {"version", no_argument, nullptr, 'V'}, {}}};
  constexpr int kOperand = 1;
  std::vector<std::string> copies(words.begin(), words.end());
  std::vector<char*> pointers;
  pointers.reserve(copies.size());
  for (std::string& word : copies) pointers.push_back(word.data());
  const int count = static_cast<int>(pointers.size());
  const std::string letters = fmt::format("-:hVo:t:N:{}", known_switches);

  Arguments parsed;
  ::optind = 0;
  for (int letter = 0;
       (letter = ::getopt_long(count, pointers.data(), letters.c_str(), kLongNames.data(), nullptr)) != -1;) {
    switch (letter) {
      case kOperand:
        parsed.operands.emplace_back(::optarg);
        break;
      case 'o':
        parsed.options += fmt::format("{}{}", parsed.options.empty() ? "" : ",", ::optarg);
        break;
      case 't':
        parsed.type = ::optarg;
        break;
      case 'N':
        parsed.mount_namespace = ::optarg;
        break;
      case ':':
        return fail(Errc::kInvalid, "-{} needs a value; see --help", static_cast<char>(::optopt));
      case '?':
        return fail(Errc::kInvalid, "unknown flag {}; give the daemon's flags as -o name=value, see --help",
                    ::optopt != 0 ? fmt::format("-{}", static_cast<char>(::optopt)) : words[::optind - 1]);
      default:
        parsed.switches += static_cast<char>(letter);
    }
  }
  parsed.operands.insert(parsed.operands.end(), words.begin() + ::optind, words.end());
  return parsed;
}

}  // namespace sw::helper
