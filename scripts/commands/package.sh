# shellcheck shell=bash

command_usage() {
  cat <<'USAGE'
Usage: ./run package [--out DIR]

Makes seaweedfs-vfs-rdma, seaweedfs-rdma-volume and seaweedfs-rdma-ctl for this distribution, in DIR (default
build/packages), and prints their paths. On Debian and Ubuntu they are .deb files, and elsewhere .rpm files. Both also
get the source RPM.
USAGE
}

is_debian() { grep -qE '^ID(_LIKE)?=.*debian' /etc/os-release; }

make_debs() {
  mkdir "$WORK/deb"
  cp -rL packaging/debian "$WORK/deb"
  cat >"$WORK/deb/debian/changelog" <<CHANGELOG
seaweedfs-vfs-rdma ($version) unstable; urgency=medium

  * Version $version.

 -- $(sed -n 's/^Maintainer: //p' packaging/debian/control)  $(date -R -d "@${SOURCE_DATE_EPOCH:-$EPOCHSECONDS}")
CHANGELOG
  step "Packing the .deb files" env -C "$WORK/deb" SW_PACKAGE_DIR="$WORK/made" DEB_RULES_REQUIRES_ROOT=no \
    DEB_BUILD_OPTIONS=noautodbgsym debian/rules binary || die "packing failed; the reasons are above"
}

# What git does not ignore; or without git, everything but the usual build folders.
list_sources() {
  if [[ -e .git ]] && have git; then
    git ls-files -z --cached --others --exclude-standard || die "git cannot list the sources; its reason is above"
  else
    find . \( -path './build*' -o -name .git -o -name __pycache__ \) -prune -o ! -type d -printf '%P\0'
  fi
}

# make_rpms -bs|-ba
make_rpms() {
  local name=seaweedfs-vfs-rdma-$version
  mkdir "$WORK/rpm"
  list_sources >"$WORK/sources"
  # git also lists files that were deleted and not yet committed.
  tar --create --gzip --file "$WORK/rpm/$name.tar.gz" --transform "s|^|$name/|S" --owner=0 --group=0 \
    --ignore-failed-read --anchored --exclude="${SW_BUILD_DIR#"$ROOT"/}/*" --exclude="${out#"$ROOT"/}/*" \
    --null --files-from "$WORK/sources"
  sed "/^Version:/s/0$/$version/" packaging/seaweedfs-vfs-rdma.spec >"$WORK/rpm/seaweedfs-vfs-rdma.spec"
  step "Running rpmbuild $1" rpmbuild "$@" --define "_topdir $WORK/rpm" --define "_sourcedir $WORK/rpm" \
    --define "_rpmdir $WORK/made" --define "_srcrpmdir $WORK/made" "$WORK/rpm/seaweedfs-vfs-rdma.spec" ||
    die "rpmbuild failed; if it lacks packages, run: dnf builddep packaging/*.spec"
}

command_main() {
  local out=$SW_BUILD_DIR/packages version file
  case $#:${1:-} in
    0:) ;;
    1:--out=?*) out=${1#*=} ;;
    2:--out) out=$2 ;;
    *) die "package takes only --out DIR, not '$*'" ;;
  esac
  out=$(cd "$CALLER_DIR" && realpath --canonicalize-missing -- "$out")
  if ! mkdir -p "$out" 2>/dev/null || [[ ! -w $out ]]; then die "cannot write in $out; give --out another folder"; fi
  version=$(sed -n 's/^project(.* VERSION \([0-9.]*\) .*/\1/p' CMakeLists.txt)
  mkdir "$WORK/made"

  if is_debian; then
    ensure_packages build package
    build installable
    make_debs
    # An RPM that is linked to Debian's libraries would install nowhere.
    make_rpms -bs --nodeps
  else
    have rpmbuild || die "rpmbuild is missing; install rpm-build, or use cmake --install (docs/install.md)"
    make_rpms -ba
  fi

  find "$WORK/made" -type f | sort | while read -r file; do
    mv "$file" "$out"
    echo "$out/${file##*/}"
  done
}
