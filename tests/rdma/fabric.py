"""The RDMA device that the tests use, and READs on it with any key."""

import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness import host_port, program, rdma_devices, wait_until
from harness.waiting import PATIENCE

IN_GUEST = "SW_GUEST" in os.environ
_READ_FAILED = 3


@dataclass(frozen=True)
class Fabric:
    """A device with an active port, and an address that leads to it."""

    device: str
    ip: str
    link_mtu: int

    @property
    def mtu(self) -> int:
        """The most payload in one RDMA packet: a power of two that leaves room for headers."""
        return max(size for size in (256, 512, 1024, 2048, 4096) if size + 96 <= self.link_mtu)


def find_fabric(device: str | None = None, ip: str | None = None) -> Fabric | None:
    """The first that has this device and this address, where they are given."""
    for name in [device] if device else rdma_devices():
        root = Path("/sys/class/infiniband") / name
        for port in sorted(root.glob("ports/*")):
            if "ACTIVE" not in (port / "state").read_text():
                continue
            for interface in _interfaces(root, port):
                (link,) = json.loads(subprocess.check_output(["ip", "-j", "a", "show", interface]))
                for address in link["addr_info"]:
                    if address["scope"] == "global" and ip in (None, address["local"]):
                        return Fabric(name, address["local"], link["mtu"])
    return None


def _interfaces(device: Path, port: Path) -> list[str]:
    try:
        return [(port / "gid_attrs/ndevs/0").read_text().strip()]
    except OSError:  # InfiniBand ties no GID to an interface.
        return sorted(interface.name for interface in device.glob("device/net/*"))


@contextmanager
def second_fabric() -> Iterator[Fabric]:
    """Another SoftRoCE device, on a network of its own with a smaller MTU. For the guest only."""
    for command in ("ip link add rdma-b mtu 1500 type veth peer name rdma-b-peer",
                    "ip addr add 198.51.100.1/24 dev rdma-b",
                    "ip link set rdma-b up",
                    "ip link set rdma-b-peer up",
                    "rdma link add rxe1 type rxe netdev rdma-b"):
        subprocess.run(command.split(), check=True)
    try:
        yield wait_until(lambda: find_fabric("rxe1"), "rxe1 to become active")
    finally:
        subprocess.run("rdma link delete rxe1".split(), check=True)
        subprocess.run("ip link delete rdma-b".split(), check=True)


class ReadFailed(Exception):
    """A READ completed with an error. The message is its status."""


def probe_command(ip: str, port: int, address: int, rkey: int, length: int) -> list[str]:
    return [str(program("tests/rdma-probe")), host_port(ip, port), str(address), str(rkey),
            str(length)]


def rdma_read(ip: str, port: int, address: int, rkey: int, length: int) -> bytes:
    """One READ, on a connection of its own."""
    result = subprocess.run(probe_command(ip, port, address, rkey, length), capture_output=True,
                            timeout=PATIENCE, check=False)
    if result.returncode == _READ_FAILED:
        raise ReadFailed(result.stderr.decode().strip())
    if result.returncode != 0:
        raise RuntimeError(result.stderr.decode())
    return result.stdout
