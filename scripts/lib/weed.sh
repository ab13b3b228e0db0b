# shellcheck shell=bash
# Finds SeaweedFS's program, or fetches the version that the tests are written against.

WEED_VERSION=4.18
WEED_HOME=$CACHE/seaweedfs-$WEED_VERSION
# SW_WEED_RELEASES may name a mirror.
WEED_RELEASES=${SW_WEED_RELEASES:-https://github.com/seaweedfs/seaweedfs/releases/download}

conda_client() {
  local client
  for client in micromamba mamba conda; do
    have "$client" && echo "$client" && return
  done
  # An activated conda is often a shell function, which scripts do not inherit.
  for client in "${MAMBA_EXE:-}" "${CONDA_EXE:-}"; do
    [[ -x $client ]] && echo "$client" && return
  done
  return 1
}

install_weed_from_conda() {
  rm -rf "$WEED_HOME"
  step "Installing conda-forge's seaweedfs $WEED_VERSION into $WEED_HOME, with ${1##*/}" \
    "$1" create --yes --prefix "$WEED_HOME" --override-channels --channel conda-forge "seaweedfs=$WEED_VERSION" && return
  rm -rf "$WEED_HOME"
  return 1
}

# Beside each archive, which holds only `weed`, the makers publish the archive's MD5 in ARCHIVE.md5.
install_weed_from_release() {
  local url published actual archive=$WORK/weed.tar.gz
  local fetch=(curl --fail --location --silent --show-error --connect-timeout 20 --speed-limit 1024 --speed-time 60)
  case $(uname -m) in
    x86_64) url=$WEED_RELEASES/$WEED_VERSION/linux_amd64.tar.gz ;;
    aarch64) url=$WEED_RELEASES/$WEED_VERSION/linux_arm64.tar.gz ;;
    *) die "SeaweedFS has no release for $(uname -m); build weed and set WEED" ;;
  esac
  step "Downloading $url into $WEED_HOME" "${fetch[@]}" --output "$archive" "$url" ||
    die "cannot download $url; install SeaweedFS $WEED_VERSION yourself and set WEED"
  published=$("${fetch[@]}" "$url.md5") || die "cannot download $url.md5, so the archive is not used; try again, or set WEED"
  actual=$(md5sum <"$archive")
  [[ ${actual:0:32} == "${published:0:32}" ]] ||
    die "$url does not match its published checksum, so it is not used; try again, or set WEED"
  mkdir -p "$WEED_HOME/bin"
  tar --extract --no-same-owner --file "$archive" --directory "$WORK" weed || die "$url holds no weed; set WEED"
  install "$WORK/weed" "$WEED_HOME/bin/weed.new"
  mv "$WEED_HOME/bin/weed.new" "$WEED_HOME/bin/weed"
}

# Exports WEED as an absolute path.
ensure_weed() {
  local client found
  if [[ -n ${WEED:-} ]]; then
    found=$(cd "$CALLER_DIR" && found=$(type -P "$WEED") && realpath --no-symlinks "$found") ||
      die "WEED is '$WEED', which is not a program; correct it or unset it"
  elif ! found=$(type -P weed); then
    found=$WEED_HOME/bin/weed
    if [[ ! -x $found ]]; then
      ensure_packages download
      mkdir -p "$CACHE"
      if ! client=$(conda_client) || ! install_weed_from_conda "$client"; then install_weed_from_release; fi
    fi
  fi
  export WEED=$found
}
