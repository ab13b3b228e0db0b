#include "common/telemetry/views/bus.h"

#include <systemd/sd-bus.h>

#include <cctype>
#include <list>

#include "common/base/interrupt.h"
#include "common/base/log.h"

namespace sw::telemetry {
namespace {

using namespace std::chrono_literals;

constexpr Duration kBetweenTries = 2s;
constexpr std::uint64_t kCallTimeoutInMicroseconds = 5'000'000;
constexpr std::size_t kMaxInstanceLength = 160;

using Connection = std::unique_ptr<sd_bus, decltype(&::sd_bus_close_unref)>;
using Message = std::unique_ptr<sd_bus_message, decltype(&::sd_bus_message_unref)>;

Status check(int result, std::string_view what) {
  return result >= 0 ? Status() : system_error(what, -result);
}

std::string bus_name(std::string_view kind, std::string_view instance) {
  std::string element(instance.substr(instance.starts_with('/') ? 1 : 0, kMaxInstanceLength));
  std::ranges::replace_if(element, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  const bool needs_prefix = element.empty() || std::isdigit(element.front()) != 0;
  return fmt::format("org.seaweedfs.rdma.{}.{}{}", kind, needs_prefix ? "_" : "", element);
}

std::vector<BusObject> with_admin(std::vector<BusObject> objects) {
  objects.push_back({"admin",
                     {{"reload", "reload"},
                      {"shutdown", "shutdown"},
                      {"grace", "grace", {{"seconds", "u"}}},
                      {"GetIOStats", "statistics", {}, bus_statistics()}}});
  return objects;
}

// Null stands for the type's empty value. These return as sd-bus does.

int append_basic(sd_bus_message* reply, char type, const Json& value) {
  if (type == 's') {
    // By way of JSON, which makes any bytes into UTF-8.
    const std::string text = value.is_null() ? "" : log::printable(Json::parse(to_line(value)).get<std::string>());
    return ::sd_bus_message_append(reply, "s", text.c_str());
  }
  if (type == 'b') return ::sd_bus_message_append(reply, "b", value == true ? 1 : 0);
  const std::uint64_t number = value.is_null() ? 0 : value.get<std::uint64_t>();
  return type == 'u' ? ::sd_bus_message_append(reply, "u", static_cast<std::uint32_t>(number))
                     : ::sd_bus_message_append(reply, "t", number);
}

const Json& member(const Json& object, const std::string& key) {
  static const Json kNothing;
  return object.contains(key) ? object[key] : kNothing;
}

int append(sd_bus_message* reply, const std::string& signature, const std::vector<std::string>& fields,
           const Json& value) {
  if (signature.size() == 1) return append_basic(reply, signature.front(), value);
  const bool is_array = signature.front() == 'a';
  const std::string inner = signature.substr(1, signature.size() - (is_array ? 1 : 2));
  int result = ::sd_bus_message_open_container(reply, is_array ? 'a' : 'r', inner.c_str());
  for (std::size_t at = 0; result >= 0 && at < (is_array ? value.size() : inner.size()); ++at) {
    result = is_array ? append(reply, inner, fields, value[at])
                      : append_basic(reply, inner[at], member(value, fields.at(at)));
  }
  return result < 0 ? result : ::sd_bus_message_close_container(reply);
}

// One method, in the form that sd-bus keeps pointers to.
struct Binding {
  Binding(const Commands& all, const BusMethod& offered) : commands(all), method(offered) {
    const auto describe = [this](const std::vector<BusValue>& values, std::string& signature) {
      for (const BusValue& value : values) {
        signature += value.signature;
        names += value.name + '\0';
      }
    };
    describe(method.arguments, takes);
    describe({{"status", "b"}, {"error", "s"}}, gives);
    describe(method.results, gives);
    table[1].x.method.member = method.name.c_str();
    table[1].x.method.signature = takes.c_str();
    table[1].x.method.result = gives.c_str();
    table[1].x.method.names = names.c_str();
  }

  static int on_call(sd_bus_message* call, void* binding, sd_bus_error* /*error*/) {
    return static_cast<const Binding*>(binding)->answer(call);
  }

  int answer(sd_bus_message* call) const {
    Json arguments = Json::object();
    for (const BusValue& argument : method.arguments) {
      const char* text = nullptr;
      std::uint32_t number = 0;
      const int read = argument.signature == "s" ? ::sd_bus_message_read(call, "s", &text)
                                                 : ::sd_bus_message_read(call, "u", &number);
      if (read < 0) return read;
      arguments[argument.name] = text != nullptr ? Json(text) : Json(number);
    }
    const auto outcome = commands.run(method.command, arguments);
    const Json results = outcome ? *outcome : Json();

    sd_bus_message* made = nullptr;
    int result = ::sd_bus_message_new_method_return(call, &made);
    const Message reply(made, ::sd_bus_message_unref);
    if (result >= 0) result = append_basic(made, 'b', outcome.ok());
    if (result >= 0) result = append_basic(made, 's', outcome ? "OK" : outcome.error().message);
    for (const auto& [name, signature, fields] : method.results) {
      if (result >= 0) result = append(made, signature, fields, member(results, name));
    }
    return result < 0 ? result : ::sd_bus_send(nullptr, made, nullptr);
  }

  const Commands& commands;
  const BusMethod& method;
  std::string takes;
  std::string gives;
  std::string names;
  // With no flag to say otherwise, sd-bus itself refuses all but root and our own user, whatever the bus's policy.
  std::array<sd_bus_vtable, 3> table = {
      {SD_BUS_VTABLE_START(0), SD_BUS_METHOD("", "", "", on_call, 0), SD_BUS_VTABLE_END}};
};

int get_level(sd_bus* /*bus*/, const char* /*path*/, const char* /*interface*/, const char* component,
              sd_bus_message* reply, void* commands, sd_bus_error* /*error*/) {
  return append_basic(reply, 's', member(*static_cast<const Commands*>(commands)->run("log-level"), component));
}

int set_level(sd_bus* /*bus*/, const char* /*path*/, const char* /*interface*/, const char* component,
              sd_bus_message* value, void* commands, sd_bus_error* error) {
  const char* level = nullptr;
  if (const int read = ::sd_bus_message_read(value, "s", &level); read < 0) return read;
  const auto set =
      static_cast<const Commands*>(commands)->run("log-level", {{"component", component}, {"level", level}});
  return set ? 0 : ::sd_bus_error_set(error, SD_BUS_ERROR_INVALID_ARGS, set.error().message.c_str());
}

std::vector<sd_bus_vtable> level_properties() {
  std::vector<sd_bus_vtable> table = {SD_BUS_VTABLE_START(0)};
  for (const char* component : log::kComponentNames) {
    table.push_back(SD_BUS_WRITABLE_PROPERTY(component, "s", get_level, set_level, 0, 0));
  }
  table.push_back(SD_BUS_VTABLE_END);
  return table;
}

// Handles one message, or waits for one.
Status pump(sd_bus* bus) {
  if (current_interrupt().stop_requested()) return interrupted_error();
  const int handled = ::sd_bus_process(bus, nullptr);
  SW_TRY(check(handled, "the connection ended"));
  if (handled > 0) return {};
  const Status woken = await_descriptor(::sd_bus_get_fd(bus), static_cast<short>(::sd_bus_get_events(bus)), 1min);
  return woken.failed_with(Errc::kTimedOut) ? Status() : woken;
}

Result<std::string> take_name(sd_bus* bus, std::string name) {
  int result = ::sd_bus_request_name(bus, name.c_str(), 0);
  if (result == -EEXIST) {
    name += fmt::format("_{}", ::getpid());
    result = ::sd_bus_request_name(bus, name.c_str(), 0);
  }
  if (result == -EACCES) return fail(Errc::kDenied, "the bus's policy does not let this user own {}", name);
  SW_TRY(check(result, "cannot own " + name));
  return name;
}

}  // namespace

std::vector<BusValue> bus_statistics() {
  const std::vector<std::string> counters = {"bytes_requested", "bytes_transferred", "operations",      "errors",
                                             "latency_ns",      "queue_wait_ns",     "last_activity_ns"};
  return {{"timestamp_ns", "t"}, {"read", "(ttttttt)", counters}, {"write", "(ttttttt)", counters}};
}

Bus::Bus(std::string_view kind, std::string_view instance, const Commands& commands, std::vector<BusObject> objects)
    : wanted_name_(bus_name(kind, instance)),
      commands_(commands),
      objects_(with_admin(std::move(objects))),
      thread_("dbus", kBetweenTries, [this] {
        const Error cause = serve().error();
        if (cause.code != Errc::kInterrupted && std::exchange(last_failure_, cause.message) != cause.message) {
          const bool no_bus = cause.code == Errc::kNotFound;
          log::at(no_bus ? log::Level::kTrace : log::Level::kInfo, "not on D-Bus: {}", cause.message);
        }
        const MutexLock lock(mutex_);
        name_.clear();
      }) {}

std::string Bus::name() const {
  const MutexLock lock(mutex_);
  return name_;
}

// Returns why it ended.
Status Bus::serve() {
  std::list<Binding> bindings;
  const std::vector<sd_bus_vtable> levels = level_properties();
  sd_bus* bus = nullptr;
  if (const int opened = ::sd_bus_open_system(&bus); opened < 0)
    return system_error("no bus", -opened, Errc::kNotFound);
  const Connection connection(bus, ::sd_bus_close_unref);
  ::sd_bus_set_method_call_timeout(bus, kCallTimeoutInMicroseconds);

  const auto offer = [&](const std::string& object, const std::string& interface, const sd_bus_vtable* table,
                         const void* data) {
    return check(
        ::sd_bus_add_object_vtable(bus, nullptr, ("/org/seaweedfs/rdma/" + object).c_str(),
                                   ("org.seaweedfs.rdma." + interface).c_str(), table, const_cast<void*>(data)),
        "cannot offer " + object);
  };
  for (const auto& [name, methods] : objects_) {
    for (const BusMethod& method : methods) {
      const Binding& binding = bindings.emplace_back(commands_, method);
      SW_TRY(offer(name, name, binding.table.data(), &binding));
    }
  }
  SW_TRY(offer("admin", "log", levels.data(), &commands_));

  // Early in a boot the bus may not answer for long, and sd-bus's own wait for it can't be interrupted.
  while (::sd_bus_is_ready(bus) <= 0) SW_TRY(pump(bus));
  SW_ASSIGN(const std::string taken, take_name(bus, wanted_name_));
  MutexLock lock(mutex_);
  name_ = taken;
  lock.unlock();
  last_failure_.clear();
  log::info("on D-Bus as {}", taken);
  while (true) SW_TRY(pump(bus));
}

}  // namespace sw::telemetry
