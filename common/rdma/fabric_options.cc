#include "common/rdma/fabric_options.h"

#include <algorithm>

#include "common/base/parse.h"

namespace sw::rdma {

bool FabricOptions::allows(std::string_view device) const {
  return devices.empty() || std::ranges::find(devices, device) != devices.end();
}

void add_fabric_options(OptionTable& table, FabricOptions& options) {
  table.add({"rdma.tos", "N", "", "Type of service of RDMA packets, 0 to 255: four times the lossless class's DSCP"},
            [&options](std::string_view text) -> Status {
              SW_ASSIGN(const std::uint64_t tos, parse_number(text, 0, 255));
              options.tos = static_cast<std::uint8_t>(tos);
              return {};
            });
  table.add({"rdma.devices", "NAME,...", "", "Use only these RDMA devices, as `ibv_devices` names them"},
            [&options](std::string_view text) -> Status {
              const std::vector<std::string> names = split_list(text);
              if (names.empty()) return fail(Errc::kInvalid, "no device is named; write it like mlx5_0,mlx5_1");
              options.devices.insert(options.devices.end(), names.begin(), names.end());
              return {};
            });
  table.add({"rdma.trusted", "", "false", "Use RDMA, which is not encrypted, even if volume traffic is HTTPS"},
            options.trusted, parse_bool);
  table.add({"rdma.verbose", "", "false",
             "Log each queue pair's events, such as IBV_EVENT_QP_ACCESS_ERR, and each failed READ"},
            options.verbose, parse_bool);
}

}  // namespace sw::rdma
