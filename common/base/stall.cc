#include "common/base/stall.h"

#include <utility>

namespace sw {
namespace {

thread_local StallListener* listener_in_scope = nullptr;

}  // namespace

StallScope::StallScope(StallListener& listener) : outer_(std::exchange(listener_in_scope, &listener)) {}

StallScope::~StallScope() {
  listener_in_scope = outer_;
}

Status report_stall(Duration waited) {
  return listener_in_scope != nullptr ? listener_in_scope->on_stall(waited) : Status();
}

}  // namespace sw
