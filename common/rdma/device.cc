#include "common/rdma/device.h"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>

#include "common/base/log.h"
#include "common/rdma/contexts.h"
#include "common/rdma/device_events.h"
#include "common/rdma/event_thread.h"
#include "common/rdma/verbs.h"

namespace sw::rdma {
namespace {

// The connection manager carries this count in one byte, and takes 255 to mean "the device's limit".
std::uint8_t reads_limit(int reported) {
  return static_cast<std::uint8_t>(std::clamp(reported, 1, 254));
}

// The longest message that every active port can carry; nothing if no port is active.
std::optional<std::uint64_t> max_message(ibv_context* context, int ports) {
  std::optional<std::uint64_t> longest;
  for (int number = 1; number <= ports; ++number) {
    ibv_port_attr port{};
    if (ibv_query_port(context, number, &port) != 0 || port.state != IBV_PORT_ACTIVE) continue;
    longest = std::min<std::uint64_t>(longest.value_or(port.max_msg_sz), port.max_msg_sz);
  }
  return longest;
}

bool pages_on_demand(ibv_context* context) {
  ibv_device_attr_ex attributes{};
  if (ibv_query_device_ex(context, nullptr, &attributes) != 0) return false;
  const ibv_odp_caps& paging = attributes.odp_caps;
  return (paging.general_caps & IBV_ODP_SUPPORT) != 0 &&
         (paging.per_transport_caps.rc_odp_caps & IBV_ODP_SUPPORT_READ) != 0;
}

// Why librdmacm lists nothing.
Error explain_empty_list() {
  int count = 0;
  if (ibv_device** devices = ibv_get_device_list(&count)) ibv_free_device_list(devices);
  if (count <= 0) {
    return fail(Errc::kUnavailable,
                "no RDMA device; load the card's driver and install ibverbs-providers, or add SoftRoCE with "
                "`rdma link add rxe0 type rxe netdev IFACE`");
  }
  SW_TRY(open_channel());
  return fail(Errc::kUnavailable, "no RDMA device opens; check this user's access to /dev/infiniband/uverbs*");
}

}  // namespace

Result<std::vector<std::shared_ptr<Device>>> Device::open_all(const FabricOptions& options) {
  const auto contexts = list_contexts();
  if (contexts.empty()) return explain_empty_list();

  std::vector<std::shared_ptr<Device>> devices;
  std::vector<std::string> skipped;
  for (const ContextHandle& context : contexts) {
    if (auto device = open(context.get(), options)) {
      devices.push_back(*std::move(device));
    } else {
      log::trace("skipping an RDMA device: {}", device.error().message);
      skipped.push_back(device.error().message);
    }
  }
  if (devices.empty()) return fail(Errc::kUnavailable, "no usable RDMA device: {}", fmt::join(skipped, "; "));
  return devices;
}

Result<std::shared_ptr<Device>> Device::open(ibv_context* context, const FabricOptions& options, log::Level outage) {
  const std::string name = ibv_get_device_name(context->device);
  const auto contexts = list_contexts();
  const auto handle = std::ranges::find(contexts, context, &ContextHandle::get);
  if (handle == contexts.end()) return fail(Errc::kUnavailable, "{} has been removed", name);
  if (!options.allows(name)) return fail(Errc::kUnavailable, "{} is not in --rdma.devices (add it to use it)", name);

  // There a READ's destination must be open to remote writes, which would let one server write over others' data.
  if (context->device->transport_type == IBV_TRANSPORT_IWARP) {
    return fail(Errc::kUnavailable, "{} is in iWARP mode (switch it to RoCE)", name);
  }

  ibv_device_attr attributes{};
  if (const int failure = ibv_query_device(context, &attributes); failure != 0) {
    return system_error(name + " does not answer", failure, Errc::kUnavailable);
  }
  if (attributes.max_qp_rd_atom <= 0) return fail(Errc::kUnavailable, "{} has no RDMA READ", name);
  const auto message_bytes = max_message(context, attributes.phys_port_cnt);
  if (!message_bytes) return fail(Errc::kUnavailable, "{} is down (see `rdma link`, and bring its link up)", name);

  ibv_pd* domain = ibv_alloc_pd(context);
  if (domain == nullptr) return system_error(name + " does not open", errno, Errc::kUnavailable);
  const DeviceLimits limits{
      .regions = static_cast<std::uint64_t>(attributes.max_mr),
      .region_bytes = attributes.max_mr_size,
      .message_bytes = *message_bytes,
      .queue_depth = static_cast<std::uint32_t>(std::min(attributes.max_qp_wr, attributes.max_cqe)),
      .reads_as_initiator = reads_limit(attributes.max_qp_init_rd_atom),
      .reads_as_target = reads_limit(attributes.max_qp_rd_atom),
      .pages_on_demand = pages_on_demand(context),
  };
  std::shared_ptr<Device> device(new Device(*handle, domain, name, limits));
  set_nonblocking(context->async_fd);
  SW_ASSIGN(device->events_, EventThread::start("rdma-events", context->async_fd,
                                                [self = device.get(), verbose = options.verbose, outage] {
                                                  return self->log_event(verbose, outage);
                                                }));
  return device;
}

bool Device::close_unplugged() {
  return close_unplugged_contexts();
}

Device::Device(ContextHandle context, ibv_pd* domain, std::string name, const DeviceLimits& limits)
    : context_(std::move(context)), domain_(domain), name_(std::move(name)), limits_(limits) {}

Device::~Device() {
  events_.reset();
  ibv_dealloc_pd(domain_);
}

bool Device::plugged_in() const {
  return is_plugged_in(*context_);
}

bool Device::log_event(bool verbose, log::Level outage) {
  ibv_async_event event{};
  if (ibv_get_async_event(context(), &event) != 0) return errno == EAGAIN || errno == EINTR;
  const ibv_event_type type = event.event_type;
  ibv_ack_async_event(&event);

  if (const auto report = report_of(type, verbose, outage); report) {
    log::at(report->level, "RDMA device {}: {}", name_, report->text);
  }
  return true;
}

}  // namespace sw::rdma
