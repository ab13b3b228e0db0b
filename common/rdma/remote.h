// The values that travel between the two ends of a connection.
#pragma once

#include <cstdint>

namespace sw::rdma {

// Chosen at random by a client for one connection. It is sent in the connection's private data and with each control
// call, so that an exporter can end a client's leases when the connection ends. With 0, no private data is sent.
enum class ClientId : std::uint64_t {};

// All that a READ needs to know about its source.
struct RemoteRange {
  std::uint64_t address = 0;
  std::uint32_t key = 0;
  std::uint64_t length = 0;

  RemoteRange part(std::uint64_t offset, std::uint64_t part_length) const {
    return {address + offset, key, part_length};
  }
  bool operator==(const RemoteRange&) const = default;
};

}  // namespace sw::rdma
