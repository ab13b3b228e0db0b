#include "daemon/host/mount_flags.h"

#include <libmount.h>

#include <algorithm>
#include <array>

#include "common/base/parse.h"

namespace sw::host {
namespace {

// The rest of mount(8)'s flags are operations, such as bind, or have no effect here.
constexpr unsigned long kNoSymlinkFollow = 256;  // older headers lack it
constexpr unsigned long kKeptBits = MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC | MS_SYNCHRONOUS | MS_DIRSYNC |
                                    MS_NOATIME | MS_NODIRATIME | MS_RELATIME | MS_STRICTATIME | MS_LAZYTIME |
                                    kNoSymlinkFollow;

constexpr std::array<std::string_view, 4> kSecurityOptions = {"context", "fscontext", "defcontext", "rootcontext"};

enum class Owner { kUserSpace, kKernel, kSecurity, kFileSystem };

struct Option {
  std::string text;
  Owner owner{};
  MountOptions::Specific parts;
};

Owner owner_of(const std::string& option, std::string_view name) {
  if (std::ranges::count(kSecurityOptions, name) != 0) return Owner::kSecurity;
  char* generic = nullptr;
  char* specific = nullptr;
  ::mnt_split_optstr(option.c_str(), nullptr, &generic, &specific, 0, 0);
  const Owner owner = specific != nullptr  ? Owner::kFileSystem
                      : generic != nullptr ? Owner::kKernel
                                           : Owner::kUserSpace;
  std::free(generic);
  std::free(specific);
  return owner;
}

Result<std::vector<Option>> split(std::string_view text) {
  if (std::ranges::count(text, '"') % 2 != 0) {
    return fail(Errc::kInvalid, "'{}' has a quote that is not closed; write name=\"a,b\"", text);
  }
  std::string copy(text);
  char* rest = copy.data();
  char* name = nullptr;
  char* value = nullptr;
  std::size_t name_size = 0;
  std::size_t value_size = 0;
  std::vector<Option> options;
  int outcome = 0;
  while ((outcome = ::mnt_optstr_next_option(&rest, &name, &name_size, &value, &value_size)) == 0) {
    Option option{.parts = {.name = std::string(trim({name, name_size}))}};
    option.text = option.parts.name;
    if (value != nullptr) {
      std::erase(option.parts.value.emplace(value, value_size), '"');
      option.text += "=" + std::string(value, value_size);
    }
    if (option.text.empty()) continue;
    option.owner = owner_of(option.text, option.parts.name);
    options.push_back(std::move(option));
  }
  if (outcome < 0) return fail(Errc::kInvalid, "'{}' is not a list of options; write name,name=value", text);
  return options;
}

void append(std::string& list, std::string_view option) {
  if (!list.empty()) list += ',';
  list += option;
}

}  // namespace

Result<MountFlags> MountFlags::parse(std::string_view text) {
  SW_ASSIGN(const auto options, split(text));
  MountFlags flags;
  for (const Option& option : options) {
    if (option.owner == Owner::kFileSystem) {
      return fail(Errc::kInvalid, "'{}' is not a flag of mount(8); give ones such as ro,nosuid,noexec", option.text);
    }
    if (option.owner == Owner::kSecurity) append(flags.security, option.text);
    ::mnt_optstr_get_flags(option.text.c_str(), &flags.bits, ::mnt_get_builtin_optmap(MNT_LINUX_MAP));
  }
  flags.bits &= kKeptBits;
  return flags;
}

bool MountFlags::read_only() const {
  return (bits & MS_RDONLY) != 0;
}

Result<MountOptions> MountOptions::parse(std::string_view text) {
  SW_ASSIGN(const auto options, split(text));
  MountOptions sorted;
  for (const Option& option : options) {
    if (option.text == "remount") {
      sorted.remount = true;
    } else if (option.owner == Owner::kFileSystem) {
      sorted.specific.push_back(option.parts);
    } else {
      append(option.owner == Owner::kUserSpace ? sorted.user_space : sorted.flags, option.text);
    }
  }
  return sorted;
}

}  // namespace sw::host
