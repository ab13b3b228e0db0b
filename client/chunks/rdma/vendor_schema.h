#pragma once

#include <google/protobuf/descriptor.pb.h>

#include <cstdint>
#include <optional>
#include <string>
#include <variant>

#include "client/chunks/rdma/vendor_client.h"

namespace sw {

// Writes PrepareRdmaRead's request and reads its reply, with the field numbers and types of one server. Safe from any
// thread.
class VendorSchema {
 public:
  using Message = google::protobuf::DescriptorProto;

  // kUnsupported, naming the field, if one is missing or can't hold its values, or if an unknown one is required.
  static Result<VendorSchema> bind(const Message& request, const Message& reply);

  // Asks for the needle's first `length` bytes. Nothing if the server's field can't hold that length.
  std::optional<std::string> encode(FileId id, std::uint64_t length) const;

  // kCorrupt if it is no such message, or grants something that can't be.
  Result<VendorAnswer> decode(const std::string& reply) const;

  // An integer or a bool.
  struct Field {
    enum class Wire { kVarint, kFixed32, kFixed64 };

    int number = 0;
    Wire wire = Wire::kVarint;
    std::uint64_t largest = 0;
  };

 private:
  VendorSchema() = default;

  struct {
    Field volume_id, needle_id, cookie, offset, length;
  } request_;
  struct {
    Field ok, rdma_port, remote_addr, rkey, length;
    int rdma_ip = 0;
    int reason = 0;  // 0 if there is none
  } reply_;
};

}  // namespace sw
