# shellcheck shell=bash
# Whether this machine can do RDMA itself.

# Sets RDMA_IP to the address of an active RDMA port. Where there is none, fails and sets NO_RDMA to the reason.
# shellcheck disable=SC2034
find_rdma_address() {
  local port interface
  NO_RDMA='this machine has no RDMA device'
  for port in /sys/class/infiniband/*/ports/*; do
    [[ -e $port ]] || continue
    NO_RDMA='no RDMA port of this machine is active and has an IP address'
    [[ $(<"$port/state") == *ACTIVE ]] || continue
    # RoCE names its interfaces in the GID table, where unused rows fail to read. IPoIB's are the card's own.
    for interface in $(cat "$port"/gid_attrs/ndevs/* 2>/dev/null | uniq) "$port"/../../device/net/*; do
      RDMA_IP=$(ip -oneline address show dev "${interface##*/}" up scope global 2>/dev/null |
        awk -F '[ /]+' 'NR == 1 { print $4 }') || continue
      [[ -n $RDMA_IP ]] || continue
      [[ -w /dev/infiniband/rdma_cm ]] && return
      NO_RDMA='/dev/infiniband/rdma_cm is missing or closed to this user (modprobe rdma_ucm)'
      return 1
    done
  done
  return 1
}
