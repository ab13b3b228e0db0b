# shellcheck shell=bash
# The guest's kernels: Debian's own packages, unpacked under the cache folder and never installed.

# Loaded at boot, with what they depend on. rdma_rxe needs crc32_generic but does not declare it.
BOOT_MODULES=(virtio_pci virtio_blk virtio_console 9pnet_virtio 9p overlay crc32c_generic ext4
  crc32_generic rdma_rxe rdma_ucm veth fuse)

# download_kernel SERIES DIR: leaves the package in DIR.
download_kernel() {
  local package apt meta=linux-image-$1-amd64
  [[ $1 != 6.1 ]] || meta=linux-image-amd64
  private_apt "$2"
  package=$(LC_ALL=C apt-cache "${apt[@]}" depends "$meta" 2>/dev/null | grep -om1 "linux-image-$1\.[^>]*") ||
    die "apt finds no Linux $1; the guest needs Debian 12's main and security sources"
  step "Downloading $package into $CACHE, for the guest only" env -C "$2" apt-get "${apt[@]}" download "$package" ||
    die "cannot download $package; check the network and the free space, and try again"
}

# unpack_boot_modules TREE RELEASE OUT: uncompressed, and named so that they sort in loading order.
unpack_boot_modules() {
  local module order=100
  mkdir "$3"
  modprobe -C /dev/null -d "$1" -S "$2" --show-depends -a "${BOOT_MODULES[@]}" >"$WORK/modules"
  while read -r module; do
    order=$((order + 1))
    xz --decompress --stdout --force "$module" >"$3/$order-$(basename "$module" .xz)"
  done < <(awk '$1 == "insmod" && !listed[$2]++ { print $2 }' "$WORK/modules")
}

# ensure_kernel SERIES DIR: fills DIR with vmlinuz, boot-modules/ and modules/RELEASE/, unless that is done.
ensure_kernel() {
  local series=$1 dir=$2 lock tree release
  mkdir -p "${dir%/*}"
  exec {lock}>"$dir.lock"
  flock "$lock"
  if [[ ! -e $dir/vmlinuz ]]; then
    tree=$dir/package
    rm -rf "$dir" && mkdir -p "$tree"
    download_kernel "$series" "$WORK/apt"
    step "Unpacking Linux $series" dpkg-deb --extract "$WORK"/apt/*.deb "$tree" || die "cannot unpack into $dir"
    [[ -d $tree/lib ]] || ln -s usr/lib "$tree/lib"
    release=$(ls "$tree/lib/modules")
    step "Indexing its modules" depmod -b "$tree" "$release" || die "cannot index the modules in $tree"
    unpack_boot_modules "$tree" "$release" "$dir/boot-modules"
    mv "$tree/lib/modules" "$dir/modules"
    mv "$tree/boot/vmlinuz-$release" "$dir/vmlinuz"
    rm -rf "$tree" "$WORK/apt"
  fi
  exec {lock}>&-
}
