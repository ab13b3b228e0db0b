#pragma once

#include <csignal>
#include <initializer_list>

namespace sw {

inline sigset_t signal_set(std::initializer_list<int> numbers) {
  sigset_t signals{};
  ::sigemptyset(&signals);
  for (const int number : numbers) ::sigaddset(&signals, number);
  return signals;
}

}  // namespace sw
