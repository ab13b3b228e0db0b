#include "common/rdma/verbs.h"

#include <endian.h>
#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "common/base/memory_limits.h"
#include "common/base/parse.h"

namespace sw::rdma {
namespace {

constexpr std::string_view kMagic = "SWR1";
constexpr std::size_t kMaxRejectionLength = 148;  // InfiniBand's limit, and so RoCE's

// The transport pads private data with zeros.
ClientId client_in(std::string_view private_data) {
  std::uint64_t big_endian = 0;
  if (private_data.starts_with(kMagic) && private_data.size() >= kMagic.size() + sizeof(big_endian)) {
    std::memcpy(&big_endian, private_data.data() + kMagic.size(), sizeof(big_endian));
  }
  return ClientId{be64toh(big_endian)};
}

std::string reason_in(std::string_view private_data) {
  if (!private_data.starts_with(kMagic)) return "";
  private_data.remove_prefix(kMagic.size());
  return std::string(private_data.substr(0, private_data.find('\0')));
}

}  // namespace

void set_nonblocking(int fd) {
  ::fcntl(fd, F_SETFL, ::fcntl(fd, F_GETFL) | O_NONBLOCK);
}

Result<ChannelHandle> open_channel() {
  ChannelHandle channel(rdma_create_event_channel());
  if (!channel) {
    return fail(Errc::kUnavailable, "{}; load the rdma_ucm module, and give a container /dev/infiniband",
                system_error("can't open /dev/infiniband/rdma_cm", errno).message);
  }
  set_nonblocking(channel->fd);
  return channel;
}

Result<IdHandle> open_id(rdma_event_channel& channel, const FabricOptions& options) {
  rdma_cm_id* created = nullptr;
  if (rdma_create_id(&channel, &created, nullptr, RDMA_PS_TCP) != 0) return system_error("rdma_create_id", errno);
  IdHandle id(created);
  if (auto tos = options.tos) {
    if (rdma_set_option(id.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &*tos, sizeof(*tos)) != 0) {
      return system_error("can't apply --rdma.tos", errno);
    }
  }
  return id;
}

std::optional<ManagerEvent> take_event(rdma_event_channel& channel) {
  rdma_cm_event* event = nullptr;
  if (rdma_get_cm_event(&channel, &event) != 0) return std::nullopt;
  ManagerEvent copy{.type = event->event, .status = event->status, .id = event->id};
  const rdma_conn_param& terms = event->param.conn;
  const auto private_data = [&] {
    return std::string_view(static_cast<const char*>(terms.private_data), terms.private_data_len);
  };
  if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
    copy.reads_wanted = terms.responder_resources;
    copy.client = client_in(private_data());
  }
  if (event->event == RDMA_CM_EVENT_REJECTED) copy.reason = reason_in(private_data());
  rdma_ack_cm_event(event);
  return copy;
}

std::string private_data_for(ClientId client) {
  if (client == ClientId{}) return "";
  const std::uint64_t big_endian = htobe64(static_cast<std::uint64_t>(client));
  return std::string(kMagic).append(reinterpret_cast<const char*>(&big_endian), sizeof(big_endian));
}

std::string private_data_for(const Error& refusal) {
  return (std::string(kMagic) + refusal.message).substr(0, kMaxRejectionLength);
}

std::string describe(ibv_qp& queue_pair) {
  const char* device = ibv_get_device_name(queue_pair.context->device);
  ibv_qp_attr settings{};
  ibv_qp_init_attr initial{};
  constexpr int kWanted = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_MAX_DEST_RD_ATOMIC;
  if (ibv_query_qp(&queue_pair, &settings, kWanted, &initial) != 0) return device;
  return fmt::format("{}, MTU {}, ToS {}, {} READs at once", device, 128 << settings.path_mtu,
                     settings.ah_attr.grh.traffic_class, std::max(settings.max_rd_atomic, settings.max_dest_rd_atomic));
}

Error pinning_error(std::string_view what, int error_number) {
  // The kernel says EPERM when the limit is zero.
  if (error_number != ENOMEM && error_number != EPERM) return system_error(what, error_number);
  if (const auto limit = memlock_limit()) {
    return fail(Errc::kNoSpace, "{}: memlock is only {}; raise it with `ulimit -l unlimited` or LimitMEMLOCK=infinity",
                what, format_size(*limit));
  }
  return system_error(what, error_number, Errc::kNoSpace);
}

}  // namespace sw::rdma
