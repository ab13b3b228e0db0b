// Starting threads where the system may refuse one, as under a container's limit on tasks.
#pragma once

#include <optional>
#include <system_error>
#include <thread>
#include <utility>

namespace sw {

// Logs it, once a minute at most.
void note_refused_thread(const std::system_error& refusal);

// Nothing if it is refused. `Thread` is std::thread or std::jthread.
template <typename Thread = std::thread, typename Work>
std::optional<Thread> try_start_thread(Work work) {
  try {
    return Thread(std::move(work));
  } catch (const std::system_error& refusal) {
    note_refused_thread(refusal);
    return std::nullopt;
  }
}

// Waits until the system allows it.
template <typename Thread = std::thread, typename Work>
Thread start_thread(const Work& work) {
  while (true) {
    if (auto thread = try_start_thread<Thread>(work)) return *std::move(thread);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

}  // namespace sw
