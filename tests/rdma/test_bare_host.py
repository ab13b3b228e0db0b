"""The doctor on a host that is really broken. These come first, while nothing holds the device."""

import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from fabric import IN_GUEST, find_fabric, second_fabric, unplugged
from harness import Diagnosis, wait_until

pytestmark = pytest.mark.skipif(not IN_GUEST, reason="breaks the machine, so only in the guest")


def examine(*options, prefix=()):
    """There is no cluster yet, which is one failure more."""
    return Diagnosis.unmounted("--filer", "127.0.0.1:1", "--memory-budget", "64M", *options,
                               prefix=prefix)


def after(script):
    """A prefix that changes only the doctor's view of the files."""
    return ["unshare", "--mount", "sh", "-ec", f'{script}; exec "$@"', "sh"]


@contextmanager
def broken(damage, repair):
    subprocess.run(damage, shell=True, check=True)
    try:
        yield
    finally:
        subprocess.run(repair, shell=True, check=True)
        wait_until(lambda: find_fabric("rxe0"), "the repair")


def test_a_sound_host(fabric):
    found = examine()
    assert found.failures == [found.the("failure", "filer")]
    assert "SoftRoCE" in found.the("note", "port")
    assert f"{fabric.ip} is on rxe0/1 (rxe-net), with a RoCE v2 GID" in found.the("ok", "address")
    assert "register" in found.the("ok", "pool") and found.the("ok", "verbs")


def test_no_device(fabric):
    with unplugged(fabric):
        assert "rdma link add" in examine().the("failure", "device")


def test_no_connection_manager():
    if Path("/sys/module/rdma_ucm/refcnt").read_text() != "0\n":
        pytest.skip("an earlier test's daemon holds the module")
    with broken("rmmod rdma_ucm", "modprobe rdma_ucm && chmod 666 /dev/infiniband/rdma_cm"):
        assert examine().the("failure", "modules").endswith("=> modprobe rdma_ucm")


def test_no_provider():
    found = examine(prefix=after("mount -t tmpfs none /etc/libibverbs.d"))
    failure = found.the("failure", "provider")
    assert "no provider for rxe0 => apt install ibverbs-providers" in failure


def test_a_container_without_the_nodes():
    found = examine(prefix=after("mount -t tmpfs none /dev/infiniband"))
    assert "--device /dev/infiniband" in found.the("failure", "access")


def test_nodes_that_are_closed_to_the_user():
    with broken("chmod 0 /dev/infiniband/uverbs*", "chmod 666 /dev/infiniband/uverbs*"):
        found = examine(prefix=["setpriv", "--bounding-set=-all"])
    assert "=> chmod 666 /dev/infiniband/uverbs" in found.the("failure", "access")


def test_a_port_that_is_down():
    with broken("ip link set rxe-peer down", "ip link set rxe-peer up"):
        wait_until(lambda: not find_fabric("rxe0"), "the port to go down")
        assert "=> ip link set rxe-net up" in examine().the("failure", "port")


def test_no_address(fabric):
    address = f"{fabric.ip}/24 dev rxe-net"
    with broken(f"ip address delete {address}", f"ip address add {address}"):
        assert "ip address add ADDRESS/PREFIX dev rxe-net" in examine().the("failure", "address")


def test_a_device_that_is_ruled_out():
    assert "--rdma.devices rxe0" in examine("--rdma.devices", "mlx5_0").the("failure", "port")


def test_a_low_memlock_limit_has_the_cure_for_its_place():
    low = ["setpriv", "--bounding-set=-all", "prlimit", "--memlock=65536"]
    found = examine(prefix=[*low, "env", "INVOCATION_ID=1"]).the("failure", "memlock")
    assert "the limit is 64 KiB" in found and "LimitMEMLOCK=infinity" in found


def test_two_cards_in_one_subnet():
    with second_fabric():
        subprocess.run("ip address add 192.0.2.2/24 dev rdma-b".split(), check=True)
        assert "all.arp_ignore=1" in examine().the("warning", "address")
