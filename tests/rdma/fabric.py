"""The RDMA device that the tests use, and READs on it with any key."""

import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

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


def _run(*commands: str) -> None:
    for command in commands:
        subprocess.run(command.split(), check=True, timeout=PATIENCE)


def _ip(*commands: str) -> None:
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def resources(kind: str) -> list[dict[str, int | str]]:
    """What `rdma resource show` lists on all devices: "qp", "mr"..."""
    return list(json.loads(subprocess.check_output(["rdma", "-j", "resource", "show", kind])))


@contextmanager
def unplugged(fabric: Fabric) -> Iterator[None]:
    """Removes the guest's own device, which waits until every process has closed it."""
    _run(f"rdma link delete {fabric.device}")
    try:
        yield
    finally:
        _run(f"rdma link add {fabric.device} type rxe netdev rxe-net")
        wait_until(lambda: find_fabric(fabric.device), f"{fabric.device} to become active")
        for node in Path("/dev/infiniband").iterdir():
            node.chmod(0o666)


class Cable:
    """Two more SoftRoCE devices in the guest, whose packets really cross a switch between them.

    A machine reaches its own addresses without sending anything, so each of the two is routed out
    of the other's interface, ahead of the table of local addresses.
    """

    NEAR, FAR = "203.0.113.1", "203.0.113.2"
    _ENDS = (("near", NEAR, FAR), ("far", FAR, NEAR))
    _MACS = {NEAR: "02:00:00:00:00:01", FAR: "02:00:00:00:00:02"}

    def __enter__(self) -> Self:
        _run("modprobe bridge")
        _ip("link add switch up type bridge",
            "rule add pref 3 lookup local", "rule delete pref 0", "rule add pref 2 lookup 7")
        for name, own, other in self._ENDS:
            _ip(f"link add {name} mtu 9000 address {self._MACS[own]} "
                f"type veth peer name {name}-port mtu 9000",
                f"link set {name}-port master switch up",
                f"address add {own} dev {name}",
                f"link set {name} up",
                f"route add {other} dev {name} src {own} table 7",
                f"neighbour add {other} dev {name} lladdr {self._MACS[other]}",
                f"rule add pref 1 iif {name} to {own} lookup local")
            Path(f"/proc/sys/net/ipv4/conf/{name}/accept_local").write_text("1")
        _run(*(f"rdma link add rxe-{name} type rxe netdev {name}" for name, _, _ in self._ENDS))
        wait_until(lambda: find_fabric("rxe-near") and find_fabric("rxe-far"), "two devices")
        return self

    def __exit__(self, *_: object) -> None:
        _run("rdma link delete rxe-near", "rdma link delete rxe-far")
        _ip("link delete near", "link delete far", "link delete switch",
            "rule add pref 0 lookup local",
            *(f"rule delete pref {number}" for number in (1, 1, 2, 3)))

    @contextmanager
    def down(self) -> Iterator[None]:
        """The far end's cable is pulled out of the switch."""
        _ip("link set far-port down")
        try:
            yield
        finally:
            _ip("link set far-port up")

    @contextmanager
    def dropping(self) -> Iterator[None]:
        """Both links stay up, and the switch loses every packet."""
        _ip("link set switch down")
        try:
            yield
        finally:
            _ip("link set switch up")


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
