// What says how to mount: config files, mount options, the helper's arguments, and what daemons leave on disk.
#include "common/base/config_file.h"
#include "common/base/escape.h"
#include "daemon/host/mount_flags.h"
#include "daemon/host/record.h"
#include "daemon/host/units.h"
#include "daemon/settings/configuration.h"
#include "mount-helper/arguments.h"
#include "mount-helper/request.h"
#include "tests/fuzz/fuzz.h"

namespace sw::fuzz {
namespace {

using namespace std::string_literals;

// So that the fuzzer need not guess the names, including those that are added later.
std::string every_option(std::string_view separator) {
  std::string text;
  for (const OptionTable::Spec& spec : known_options().specs()) {
    if (!spec.default_value.empty()) text += fmt::format("{}={}{}", spec.name, spec.default_value, separator);
  }
  return text;
}

void check_settings(const Settings& settings) {
  if (!settings.check()) return;
  SW_PROMISE(settings.scratch_pool_bytes() > 0 && settings.write_pool_bytes() >= settings.chunk_size);
  SW_PROMISE(settings.metadata_bytes() + 7 * settings.scratch_pool_bytes() <= settings.memory_budget);
}

SW_FUZZ(config, every_option("\n"), "export FILER='a:18888' # one\r\nRUST_LOG=info,sw_kd=debug\nROOT=/a\\\n  b\n",
        "FILER=a:1\nMEMORY_BUDGET=64M\nCACHE_DIR=\"/x y\"\nCACHE_SIZE=1G\nMAP_UID=1:2\nMOUNT=/m\n",
        "\xff\xfe"
        "A\0=\0\x3d\xd8\0\xde"s) {
  for (const ConfigLine& line : parse_config(input, "file")) {
    if (line.value) SW_PROMISE(!line.key.empty() && line.value->find_first_of("\0\r\n"s) == std::string::npos);
  }
  if (const auto made = Configuration::parse({}, input, "file")) check_settings(made->settings);
}

// The source, a space, and the options.
SW_FUZZ(mount_options, "a:18888 " + every_option(","), "a:1,[::1]:2:/sub ro,nosuid,_netdev,x-systemd.automount",
        R"(none filer=a:1,map-uid="1:2,3:4",context="a:b,c",cache-dir=/x)", "a:1 remount,rw") {
  input = input.substr(0, input.find('\0'));  // as in any argument
  const std::string_view source = take_until(input, " ");
  const auto request = helper::Request::parse(source, input, input.size() % 2 == 0);
  if (!request) return;
  static_cast<void>(host::MountFlags::parse(request->flags));
  for (const OptionValue& option : request->given) {
    SW_PROMISE(known_options().find(option.name) != nullptr && option.name != "device-fd" && option.name != "unit");
  }
  if (const auto made = Configuration::of(request->given)) check_settings(made->settings);
}

SW_FUZZ(helper_arguments, "a:1\0/mnt\0-sn\0-o\0ro\0-t\0seaweedvfs\0-N\0ns"s, "--help\0--\0-x"s, "-o") {
  std::vector<std::string> words = {"mount.seaweedvfs"};
  while (!input.empty()) words.emplace_back(take_until(input, "\0"s));
  const auto parsed = helper::Arguments::parse(words, "sfnv");
  if (!parsed) return;
  SW_PROMISE(parsed->switches.find_first_not_of("sfnvhV") == std::string::npos);
  for (const std::string& operand : parsed->operands) SW_PROMISE(std::ranges::count(words, operand) > 0);
}

SW_FUZZ(record,
        host::Record{.options = {{"filer", "a:1"}, {"root", "/a b\n"}}, .device = 47, .failure = "x"}.encode()) {
  const auto record = host::Record::decode(input, "file");
  if (!record) return;
  const auto again = host::Record::decode(record->encode(), "file");
  SW_PROMISE(again && again->phase == record->phase && again->device == record->device &&
             again->failure == record->failure && again->from_helper == record->from_helper);
  SW_PROMISE(std::ranges::equal(again->options, record->options, {}, &OptionValue::value, &OptionValue::value));
  static_cast<void>(served_tree(record->options));
}

SW_FUZZ(unit_name, "seaweed-vfs@\\x5b::1\\x5d:18888.service", "/mnt/my data", std::string(250, '-')) {
  SW_PROMISE(hex_unescape(hex_escape(input, "/_.")) == input);
  SW_PROMISE(host::Unit::parse(host::Unit::for_fuse(input, 2).name()));
  if (const auto unit = host::Unit::parse(input)) {
    static_cast<void>(unit->filer());
    SW_PROMISE(unit->record_file().parent_path() == host::kUnitsDir);
  }
}

}  // namespace
}  // namespace sw::fuzz
