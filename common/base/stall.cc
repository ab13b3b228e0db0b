#include "common/base/stall.h"

#include <utility>

namespace sw {
namespace {

thread_local StallListener* current = nullptr;

}  // namespace

StallScope::StallScope(StallListener& listener) : outer_(std::exchange(current, &listener)) {}

StallScope::~StallScope() {
  current = outer_;
}

Status report_stall(Duration waited) {
  return current != nullptr ? current->on_stall(waited) : Status();
}

}  // namespace sw
