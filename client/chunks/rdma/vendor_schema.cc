#include "client/chunks/rdma/vendor_schema.h"

#include <google/protobuf/unknown_field_set.h>

#include <algorithm>
#include <initializer_list>
#include <limits>
#include <set>

namespace sw {
namespace {

using Declared = google::protobuf::FieldDescriptorProto;
using Value = google::protobuf::UnknownField;
using Values = google::protobuf::UnknownFieldSet;
using Field = VendorSchema::Field;
using Wire = Field::Wire;
using Names = std::initializer_list<std::string_view>;

template <typename Integer>
constexpr std::uint64_t kMaxSize = std::numeric_limits<Integer>::max();

// Nothing for the zigzag types, and for all that is no integer.
std::optional<Field> as_integer(const Declared& field) {
  switch (field.type()) {
    case Declared::TYPE_UINT32:
      return Field{field.number(), Wire::kVarint, kMaxSize<std::uint32_t>};
    case Declared::TYPE_UINT64:
      return Field{field.number(), Wire::kVarint, kMaxSize<std::uint64_t>};
    case Declared::TYPE_INT32:
      return Field{field.number(), Wire::kVarint, kMaxSize<std::int32_t>};
    case Declared::TYPE_INT64:
      return Field{field.number(), Wire::kVarint, kMaxSize<std::int64_t>};
    case Declared::TYPE_FIXED32:
      return Field{field.number(), Wire::kFixed32, kMaxSize<std::uint32_t>};
    case Declared::TYPE_FIXED64:
      return Field{field.number(), Wire::kFixed64, kMaxSize<std::uint64_t>};
    default:
      return std::nullopt;
  }
}

// Looks up the fields of one message. Of several names for a field, the first that is there counts.
class Binder {
 public:
  Binder(const VendorSchema::Message& message, std::string_view role) : message_(message), role_(role) {}

  // One that can hold every value up to `largest`.
  Result<Field> integer(Names names, std::uint64_t largest) {
    SW_ASSIGN(const Declared* declared, find(names));
    const auto field = as_integer(*declared);
    if (!field || field->largest < largest) return wrong_type(*declared);
    return *field;
  }

  // Its number.
  Result<int> of_type(Names names, Declared::Type type) {
    SW_ASSIGN(const Declared* declared, find(names));
    if (declared->type() != type) return wrong_type(*declared);
    return declared->number();
  }

  Status nothing_else_required() const {
    for (const Declared& field : message_.field()) {
      if (field.label() == Declared::LABEL_REQUIRED && !found_.contains(field.number())) {
        return fail(Errc::kUnsupported, "its {} requires an unknown field, {:.64}", role_, field.name());
      }
    }
    return {};
  }

 private:
  Result<const Declared*> find(Names names) {
    for (const std::string_view name : names) {
      const auto field = std::ranges::find(message_.field(), name, &Declared::name);
      if (field == message_.field().end()) continue;
      if (field->label() == Declared::LABEL_REPEATED) {
        return fail(Errc::kUnsupported, "its {}'s field {} is a list", role_, name);
      }
      const int number = field->number();
      if (number < 1 || number > google::protobuf::FieldDescriptor::kMaxNumber || !found_.insert(number).second) {
        return fail(Errc::kUnsupported, "its {}'s field {} has no number of its own", role_, name);
      }
      return &*field;
    }
    return fail(Errc::kUnsupported, "its {} has no field {}", role_, *names.begin());
  }

  Error wrong_type(const Declared& field) const {
    return fail(Errc::kUnsupported, "its {}'s field {} is a {}", role_, field.name(),
                Declared::Type_Name(field.type()));
  }

  const VendorSchema::Message& message_;
  const std::string_view role_;
  std::set<int> found_;
};

void put(Values& values, const Field& field, std::uint64_t value) {
  switch (field.wire) {
    case Wire::kVarint:
      return values.AddVarint(field.number, value);
    case Wire::kFixed32:
      return values.AddFixed32(field.number, static_cast<std::uint32_t>(value));
    case Wire::kFixed64:
      return values.AddFixed64(field.number, value);
  }
}

// The last one, as protobuf has it, or null.
const Value* find_value(const Values& values, int number) {
  for (int at = values.field_count() - 1; at >= 0; --at) {
    if (values.field(at).number() == number) return &values.field(at);
  }
  return nullptr;
}

Result<std::uint64_t> get(const Values& values, const Field& field, std::uint64_t largest = kMaxSize<std::uint64_t>) {
  const Value* value = find_value(values, field.number);
  if (value == nullptr) return std::uint64_t{0};
  std::optional<std::uint64_t> number;
  if (field.wire == Wire::kVarint && value->type() == Value::TYPE_VARINT) number = value->varint();
  if (field.wire == Wire::kFixed32 && value->type() == Value::TYPE_FIXED32) number = value->fixed32();
  if (field.wire == Wire::kFixed64 && value->type() == Value::TYPE_FIXED64) number = value->fixed64();
  if (!number || *number > std::min(field.largest, largest)) {
    return fail(Errc::kCorrupt, "field {} of its reply is out of range", field.number);
  }
  return *number;
}

std::string get_text(const Values& values, int number) {
  const Value* value = find_value(values, number);
  return value != nullptr && value->type() == Value::TYPE_LENGTH_DELIMITED ? value->length_delimited() : "";
}

}  // namespace

Result<VendorSchema> VendorSchema::bind(const Message& request, const Message& reply) {
  // A needle's size is a signed 32-bit number.
  constexpr std::uint64_t kMaxLength = kMaxSize<std::int32_t>;
  VendorSchema schema;

  Binder asked(request, "request");
  SW_ASSIGN(schema.request_.volume_id, asked.integer({"volume_id"}, kMaxSize<std::uint32_t>));
  SW_ASSIGN(schema.request_.needle_id, asked.integer({"needle_id"}, kMaxSize<std::uint64_t>));
  SW_ASSIGN(schema.request_.cookie, asked.integer({"cookie"}, kMaxSize<std::uint32_t>));
  SW_ASSIGN(schema.request_.offset, asked.integer({"offset"}, kMaxLength));
  SW_ASSIGN(schema.request_.length, asked.integer({"length"}, kMaxLength));
  SW_TRY(asked.nothing_else_required());

  Binder told(reply, "reply");
  SW_ASSIGN(const int ok, told.of_type({"ok"}, Declared::TYPE_BOOL));
  schema.reply_.ok = {ok, Wire::kVarint, 1};
  SW_ASSIGN(schema.reply_.rdma_ip, told.of_type({"rdma_ip"}, Declared::TYPE_STRING));
  SW_ASSIGN(schema.reply_.rdma_port, told.integer({"rdma_port"}, kMaxSize<std::uint16_t>));
  SW_ASSIGN(schema.reply_.remote_addr,
            told.integer({"remote_addr", "remote_address", "addr", "address"}, kMaxSize<std::uint64_t>));
  SW_ASSIGN(schema.reply_.rkey, told.integer({"rkey", "remote_key"}, kMaxSize<std::uint32_t>));
  SW_ASSIGN(schema.reply_.length, told.integer({"length"}, kMaxLength));
  if (const auto reason = told.of_type({"reason", "error", "message"}, Declared::TYPE_STRING)) {
    schema.reply_.reason = *reason;
  }
  return schema;
}

std::optional<std::string> VendorSchema::encode(FileId id, std::uint64_t length) const {
  if (length > request_.length.largest) return std::nullopt;
  Values values;
  put(values, request_.volume_id, raw(id.volume));
  put(values, request_.needle_id, raw(id.needle));
  put(values, request_.cookie, raw(id.cookie));
  put(values, request_.offset, 0);
  put(values, request_.length, length);
  std::string bytes;
  values.SerializeToString(&bytes);
  return bytes;
}

Result<VendorAnswer> VendorSchema::decode(const std::string& reply) const {
  Values values;
  if (!values.ParseFromString(reply)) return fail(Errc::kCorrupt, "its reply is no protobuf message");
  SW_ASSIGN(const std::uint64_t ok, get(values, reply_.ok));
  if (ok == 0) return VendorRefusal{get_text(values, reply_.reason)};

  VendorGrant grant;
  const auto host = parse_host(get_text(values, reply_.rdma_ip));
  SW_ASSIGN(const std::uint64_t port, get(values, reply_.rdma_port, kMaxSize<std::uint16_t>));
  if (!host || port == 0) return fail(Errc::kCorrupt, "its reply names no RDMA address");
  grant.endpoint = {*host, static_cast<std::uint16_t>(port)};
  SW_ASSIGN(const std::uint64_t key, get(values, reply_.rkey, kMaxSize<std::uint32_t>));
  grant.remote.key = static_cast<std::uint32_t>(key);
  SW_ASSIGN(grant.remote.address, get(values, reply_.remote_addr));
  SW_ASSIGN(grant.remote.length, get(values, reply_.length, kMaxSize<std::uint64_t> - grant.remote.address));
  return grant;
}

}  // namespace sw
