# shellcheck shell=bash
# The Redis and the Prometheus that tests start. Installing Debian's packages of those would also start each as a service
# of the machine, so they are only put into the cache folder.

# Puts redis-server, prometheus and promtool on the PATH. It needs the packages of the group `test`.
ensure_test_servers() {
  local apt dir=$CACHE/test-servers
  PATH=$PATH:$dir
  have dpkg-deb || return 0
  mkdir -p "$dir"
  # Debian's redis-server is only a link to this program of redis-tools, which goes by the name that it is called by.
  have redis-server || ln --symbolic --force /usr/bin/redis-check-rdb "$dir/redis-server"
  have prometheus && have promtool && return
  private_apt "$WORK/apt"
  step "Downloading Debian's Prometheus into $dir" env -C "$WORK/apt" apt-get "${apt[@]}" download prometheus ||
    die "cannot download Debian's prometheus; check the network, and try again"
  dpkg-deb --extract "$WORK"/apt/prometheus_*.deb "$WORK/apt/unpacked"
  install "$WORK"/apt/unpacked/usr/bin/{prometheus,promtool} "$dir"
  rm -rf "$WORK/apt"
}
