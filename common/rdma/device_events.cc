#include "common/rdma/device_events.h"

namespace sw::rdma {

std::optional<EventReport> report_of(ibv_event_type type, bool verbose, log::Level outage) {
  const auto named = [&](log::Level level, const char* name) {
    return EventReport{level, fmt::format("{} ({})", ibv_event_type_str(type), name)};
  };
  if (type == IBV_EVENT_PORT_ACTIVE) return named(log::Level::kInfo, "IBV_EVENT_PORT_ACTIVE");
  if (type == IBV_EVENT_PORT_ERR) return named(outage, "IBV_EVENT_PORT_ERR");
  if (type == IBV_EVENT_DEVICE_FATAL) return named(outage, "IBV_EVENT_DEVICE_FATAL");
  if (type == IBV_EVENT_CQ_ERR) return named(outage, "IBV_EVENT_CQ_ERR");
  if (!verbose) return std::nullopt;
  if (type == IBV_EVENT_QP_ACCESS_ERR) return named(log::Level::kInfo, "IBV_EVENT_QP_ACCESS_ERR");
  if (type == IBV_EVENT_QP_REQ_ERR) return named(log::Level::kInfo, "IBV_EVENT_QP_REQ_ERR");
  if (type == IBV_EVENT_QP_FATAL) return named(log::Level::kInfo, "IBV_EVENT_QP_FATAL");
  return EventReport{log::Level::kInfo, ibv_event_type_str(type)};
}

}  // namespace sw::rdma
