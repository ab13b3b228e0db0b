#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>

namespace sw {

// The same on every host and in every release, because inode numbers are derived from it. Not for secrets.
constexpr std::uint64_t stable_hash(std::string_view text, std::initializer_list<std::uint64_t> numbers = {}) {
  std::uint64_t state = 0xcbf29ce484222325;
  for (const char c : text) state = (state ^ static_cast<unsigned char>(c)) * 0x100000001b3;  // FNV-1a
  for (const std::uint64_t number : numbers) {                                                // SplitMix64
    state = (state ^ number) + 0x9e3779b97f4a7c15;
    state = (state ^ (state >> 30)) * 0xbf58476d1ce4e5b9;
    state = (state ^ (state >> 27)) * 0x94d049bb133111eb;
    state ^= state >> 31;
  }
  return state;
}

}  // namespace sw
