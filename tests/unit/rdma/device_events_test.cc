#include "common/rdma/device_events.h"

#include <doctest/doctest.h>

namespace sw::rdma {
namespace {

// SoftRoCE raises no event for a READ with a stale key, as cards do.
TEST_CASE("the events of one queue pair show only when asked for") {
  for (const ibv_event_type type : {IBV_EVENT_QP_ACCESS_ERR, IBV_EVENT_QP_FATAL, IBV_EVENT_COMM_EST}) {
    CHECK_FALSE(report_of(type, false, log::Level::kWarning));
    CHECK(report_of(type, true, log::Level::kWarning).value().level == log::Level::kInfo);
  }
  CHECK(
      report_of(IBV_EVENT_QP_ACCESS_ERR, true, log::Level::kInfo).value().text.ends_with("(IBV_EVENT_QP_ACCESS_ERR)"));
  CHECK(report_of(IBV_EVENT_PORT_ERR, false, log::Level::kWarning).value().level == log::Level::kWarning);
}

}  // namespace
}  // namespace sw::rdma
