# shellcheck shell=bash
# Finds SeaweedFS's program in one of the two versions that the tests are written against, or gets it.

# scripts/weed/go.mod pins a commit of the same version.
CURRENT_WEED=4.53
OLDEST_WEED=4.18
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

# keep_weed FILE HOME: in one step, so that an interrupted run leaves no half of a program.
keep_weed() {
  { install -D "$1" "$2/bin/weed.new" && mv "$2/bin/weed.new" "$2/bin/weed"; } || die "cannot write to $2"
}

# These take VERSION and HOME, and leave HOME/bin/weed. They fail if their source can't be reached.

# Beside each archive, which holds only `weed`, the makers publish the archive's MD5 in ARCHIVE.md5.
install_weed_from_release() {
  local url published actual archive=$WORK/weed.tar.gz
  local fetch=(curl --fail --location --silent --show-error --connect-timeout 20 --speed-limit 1024 --speed-time 60)
  case $(uname -m) in
    x86_64) url=$WEED_RELEASES/$1/linux_amd64.tar.gz ;;
    aarch64) url=$WEED_RELEASES/$1/linux_arm64.tar.gz ;;
    *) return 1 ;;
  esac
  step "Downloading $url into $2" "${fetch[@]}" --output "$archive" "$url" || return
  published=$("${fetch[@]}" "$url.md5") || die "cannot download $url.md5, so the archive is not used; try again, or set WEED"
  actual=$(md5sum <"$archive")
  [[ ${actual:0:32} == "${published:0:32}" ]] ||
    die "$url does not match its published checksum, so it is not used; try again, or set WEED"
  tar --extract --no-same-owner --file "$archive" --directory "$WORK" weed || die "$url holds no weed; set WEED"
  keep_weed "$WORK/weed" "$2"
}

# Go checks every module against scripts/weed/go.sum.
install_weed_from_source() {
  have go || return
  step "Building SeaweedFS $1 from its Go module into $2, which takes minutes" env --chdir="$ROOT/scripts/weed" \
    CGO_ENABLED=0 GOWORK=off go build -mod=readonly -trimpath -ldflags=-s -o "$WORK/weed" \
    github.com/seaweedfs/seaweedfs/weed || return
  keep_weed "$WORK/weed" "$2"
}

install_weed_from_conda() {
  local client
  client=$(conda_client) || return
  rm -rf "$2"
  step "Installing conda-forge's seaweedfs $1 into $2, with ${client##*/}" \
    "$client" create --yes --prefix "$2" --override-channels --channel conda-forge "seaweedfs=$1" && return
  rm -rf "$2"
  return 1
}

# find_weed VERSION: sets `found`. One on the PATH serves only if it is that version.
find_weed() {
  local home=$CACHE/seaweedfs-$1 other_way=install_weed_from_conda needs='micromamba, mamba or conda'
  found=$(type -P weed) && [[ $("$found" version 2>/dev/null) == *" $1 "* ]] && return
  found=$home/bin/weed
  [[ ! -x $found ]] || return 0
  if [[ $1 == "$CURRENT_WEED" ]]; then
    other_way=install_weed_from_source
    needs="Go $(sed -n 's/^go //p' "$ROOT/scripts/weed/go.mod") or later"
  fi
  ensure_packages download
  mkdir -p "$CACHE"
  install_weed_from_release "$1" "$home" || "$other_way" "$1" "$home" ||
    die "cannot download SeaweedFS $1, nor get it with $needs; install that, or set WEED to a weed of your own"
}

# Exports WEED as an absolute path.
ensure_weed() {
  local found
  if [[ -n ${WEED:-} ]]; then
    found=$(cd "$CALLER_DIR" && found=$(type -P "$WEED") && realpath --no-symlinks "$found") ||
      die "WEED is '$WEED', which is not a program; correct it or unset it"
  else
    case ${SW_WEED_VERSION:-$CURRENT_WEED} in
      "$CURRENT_WEED" | "$OLDEST_WEED") find_weed "${SW_WEED_VERSION:-$CURRENT_WEED}" ;;
      *) die "SW_WEED_VERSION is '$SW_WEED_VERSION'; choose $CURRENT_WEED or $OLDEST_WEED, or set WEED to any other weed" ;;
    esac
  fi
  export WEED=$found
}

# Exports SW_OLDEST_WEED, for the tests that run on it or upgrade from it.
ensure_oldest_weed() {
  local found
  find_weed "$OLDEST_WEED"
  export SW_OLDEST_WEED=$found
}
