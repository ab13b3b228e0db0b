# shellcheck shell=bash
# The Debian 12 packages that each kind of work needs. "a|b" installs a unless either is there.

declare -A PACKAGES=(
  [build]='g++ cmake make ninja-build pkgconf|pkg-config doctest-dev libboost-dev libcxxopts-dev libfmt-dev libfuse3-dev
    libgrpc++-dev libibverbs-dev libisal-dev libmount-dev libprotobuf-dev librdmacm-dev libspdlog-dev libssl-dev
    libsystemd-dev libtomlplusplus-dev nlohmann-json3-dev prometheus-cpp-dev protobuf-compiler protobuf-compiler-grpc'
  [mount]='fuse3 ibverbs-providers iproute2 python3'
  [guest]='busybox-static|busybox cpio e2fsprogs ibverbs-providers iproute2 kmod qemu-system-x86 xz-utils'
  [test]='curl dbus-daemon libfaketime fio git make openssl python3-cryptography python3-grpcio
    python3-protobuf python3-pytest redis-tools rsync sqlite3 strace systemd tmux'
  [sanitize]='clang-19 libclang-rt-19-dev llvm-19'
  [package]='debhelper rpm'
  [system]='dbus lintian man-db rdma-core systemd zsh'
  [jobs]='bubblewrap logrotate postgresql-15 python3-venv rclone s3cmd samba smbclient'
  [bench]='perftest'
  [lint]='clang-format-19 clang-tidy-19 flake8 git mypy shellcheck'
  [download]='ca-certificates curl'
)

# missing_packages GROUP...: one name a line.
missing_packages() {
  local installed group
  installed=$(dpkg-query --show --showformat='${db:Status-Status} ${Package}\n' | sed -n 's/^installed //p')
  for group; do xargs -n1 <<<"${PACKAGES[$group]}"; done | sort -u | while read -r choices; do
    grep -qxF -e "${choices//|/$'\n'}" <<<"$installed" || echo "${choices%%|*}"
  done
}

# ensure_packages GROUP...
ensure_packages() {
  local missing apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o Dpkg::Use-Pty=0 -o DPkg::Lock::Timeout=300)
  if ! have dpkg-query; then
    say "This is not Debian, so nothing is installed for you; scripts/lib/packages.sh lists what is needed"
    return
  fi
  mapfile -t missing < <(missing_packages "$@")
  ((${#missing[@]} > 0)) || return 0
  if [[ $(id -u) == 0 ]]; then
    say "Installing Debian packages: ${missing[*]}"
  else
    have sudo || die "packages are missing, and there is no sudo; as root, run: apt-get install ${missing[*]}"
    say "Installing Debian packages, with sudo: ${missing[*]}"
    apt=(sudo "${apt[@]}")
  fi
  "${apt[@]}" update || say "apt-get update failed; trying the package lists as they are"
  "${apt[@]}" install --yes --no-install-recommends --no-remove "${missing[@]}" ||
    die "cannot install the packages named above; they are Debian 12's"
}
