// What a fuzz target is made of. A target checks what its parser promises, and not only that it does not crash.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/bytes.h"
#include "common/base/unique_fd.h"

namespace sw::fuzz {

using Seeds = std::vector<std::string>;

// Enters a target in the program's list.
struct Target {
  Target(const char* name, Seeds (*seeds)(), void (*run)(std::string_view input));
};

[[noreturn]] void broken(const char* promise, const char* file, int line);

// Takes a number off the front, big-endian. Bytes that are missing count as zeros.
template <typename Number>
Number take(std::string_view& input) {
  std::uint64_t value = 0;
  for (std::size_t i = 0; i < sizeof(Number); ++i) {
    value = value << 8 | (i < input.size() ? static_cast<unsigned char>(input[i]) : 0);
  }
  input.remove_prefix(std::min(sizeof(Number), input.size()));
  return static_cast<Number>(value);
}

// Takes all up to the separator off the front, and drops that too.
std::string_view take_until(std::string_view& input, std::string_view separator);

// The reverse of take.
std::string big_endian(std::uint64_t value, std::size_t width);

class MemoryFile {
 public:
  explicit MemoryFile(std::string_view content);

  int fd() const { return fd_.get(); }
  std::string path() const;

 private:
  UniqueFd fd_;
};

}  // namespace sw::fuzz

// SW_FUZZ(name, seed, ...) { body } starts a line, where CMake and ./run look for it. The body gets `input`. The seeds
// are strings: valid inputs to start from, and every input that once found a fault.
#define SW_FUZZ(name, ...)                                                                                   \
  void fuzz_##name(std::string_view input);                                                                  \
  const ::sw::fuzz::Target name##_target(#name, [] { return ::sw::fuzz::Seeds{__VA_ARGS__}; }, fuzz_##name); \
  void fuzz_##name(std::string_view input)

#define SW_PROMISE(...) ((__VA_ARGS__) ? void() : ::sw::fuzz::broken(#__VA_ARGS__, __FILE__, __LINE__))
