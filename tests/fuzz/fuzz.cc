// sw-fuzz --target=NAME [libFuzzer's flags, directories and files]
#include "tests/fuzz/fuzz.h"

#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <map>

namespace sw::fuzz {
namespace {

struct Parts {
  Seeds (*seeds)();
  void (*run)(std::string_view);
};

std::map<std::string, Parts>& targets() {
  static std::map<std::string, Parts> by_flag;
  return by_flag;
}

const Parts* chosen = nullptr;

void start(int& argc, char**& argv) {
  const auto found = targets().find(argc > 1 ? argv[1] : "");
  if (found == targets().end()) {
    fmt::print(stderr, "The first argument must be one of:\n");
    for (const auto& [flag, parts] : targets()) fmt::print(stderr, "  {}\n", flag);
    std::exit(2);
  }
  chosen = &found->second;

  static std::vector<MemoryFile> seeds;
  static std::string seed_flag = "-seed_inputs=";
  for (const std::string& seed : chosen->seeds()) seed_flag += seeds.emplace_back(seed).path() + ",";
  seed_flag.pop_back();

  // The caller's flags come later, and so they win.
  static std::vector<std::string> words = {argv[0],
                                           seed_flag,
                                           "-max_len=16384",
                                           "-timeout=20",
                                           "-print_funcs=0",
                                           "-malloc_limit_mb=128",
                                           "-rss_limit_mb=1024"};
  static std::vector<char*> pointers;
  pointers.reserve(words.size());
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.insert(pointers.end(), argv + 2, argv + argc + 1);
  argc = static_cast<int>(pointers.size()) - 1;
  argv = pointers.data();
}

}  // namespace

Target::Target(const char* name, Seeds (*seeds)(), void (*run)(std::string_view)) {
  targets().emplace(fmt::format("--target={}", name), Parts{seeds, run});
}

void broken(const char* promise, const char* file, int line) {
  fmt::print(stderr, "{}:{}: does not hold: {}\n", file, line, promise);
  std::abort();
}

std::string_view take_until(std::string_view& input, std::string_view separator) {
  const std::string_view front = input.substr(0, input.find(separator));
  input.remove_prefix(std::min(input.size(), front.size() + separator.size()));
  return front;
}

std::string big_endian(std::uint64_t value, std::size_t width) {
  std::string bytes(width, '\0');
  for (; width > 0; value >>= 8) bytes[--width] = static_cast<char>(value);
  return bytes;
}

MemoryFile::MemoryFile(std::string_view content) : fd_(::memfd_create("fuzz", MFD_CLOEXEC)) {
  SW_PROMISE(::pwrite(fd(), content.data(), content.size(), 0) == std::ssize(content));
}

std::string MemoryFile::path() const {
  return path_through(fd());
}

}  // namespace sw::fuzz

extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  sw::fuzz::start(*argc, *argv);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  sw::fuzz::chosen->run({data, size});
  return 0;
}
