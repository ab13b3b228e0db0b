// Owning handles for verbs and librdmacm, and what both ends of a connection share. Include it only from sources in
// this directory.
#pragma once

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "common/base/host_port.h"
#include "common/base/result.h"
#include "common/rdma/fabric_options.h"
#include "common/rdma/remote.h"

namespace sw::rdma {

template <auto destroy>
struct Destroyer {
  void operator()(auto* object) const { destroy(object); }
};

using ChannelHandle = std::unique_ptr<rdma_event_channel, Destroyer<rdma_destroy_event_channel>>;
using IdHandle = std::unique_ptr<rdma_cm_id, Destroyer<rdma_destroy_id>>;
using CompletionChannelHandle = std::unique_ptr<ibv_comp_channel, Destroyer<ibv_destroy_comp_channel>>;
using CompletionQueueHandle = std::unique_ptr<ibv_cq, Destroyer<ibv_destroy_cq>>;
using QueuePairHandle = std::unique_ptr<ibv_qp, Destroyer<ibv_destroy_qp>>;

// A copy of a connection manager's event, which has been acknowledged.
struct ManagerEvent {
  rdma_cm_event_type type{};
  int status = 0;
  rdma_cm_id* id = nullptr;

  // Of a connection request.
  ClientId client{};
  std::uint8_t reads_wanted = 0;

  // Of a rejection, if an exporter gave one.
  std::string reason;
};

void set_nonblocking(int fd);

// Its descriptor does not block.
Result<ChannelHandle> open_channel();
Result<IdHandle> open_id(rdma_event_channel& channel, const FabricOptions& options);

// Nothing if no event is waiting.
std::optional<ManagerEvent> take_event(rdma_event_channel& channel);

// What a client sends with its connection request: nothing for id 0.
std::string private_data_for(ClientId client);

// What an exporter sends with a rejection. A long reason is cut.
std::string private_data_for(const Error& refusal);

// The settings in force on a connected queue pair, as its device reports them.
std::string describe(ibv_qp& queue_pair);

// For a call that pins memory: kNoSpace, with the cure, if memlock or the device had no room.
Error pinning_error(std::string_view what, int error_number);

}  // namespace sw::rdma
