"""Two filers of one master that each keep a store of their own, and copy each other's changes.

No lock makes that safe, since its next holder may read a store that the last change has yet to
reach. tests/faults/test_shared_store.py has the arrangement that works.
"""

import fcntl
import os

import pytest

from harness import Filer, wait_until
from harness.cluster import Server
from harness.filer_proxy import FilerProxy
from harness.racing import OK, outcome
from hosts import create_exclusively
from place import append
from reading import opened
from versions import both_versions
from writing import stored_names

pytestmark = both_versions

CAUSE_AND_CURE = "error: .*separate store.*give all filers one store"


@pytest.fixture(scope="module")
def both_filers(spare_cluster):
    cluster = spare_cluster
    cluster.wait_ready()
    (cluster.directory / "second").mkdir()
    server = Server(cluster, "filer", [f"-master={cluster.master.address}",
                                       "-defaultStoreDir=second", "-localSocket=second.sock"])
    filers = [cluster.filer, Filer(cluster.ip, server.port)]
    try:
        server.start()
        for origin, peer in (filers, reversed(filers)):
            origin.create(f"/from-{origin.port}", content=b"hello")
            wait_until(lambda: peer.get(f"/from-{origin.port}"), "the filers to meet",
                       ignoring=(OSError,))
        yield filers
    finally:
        filers[1].disconnect()
        server.kill()
        cluster.stop()


@pytest.fixture
def filers(both_filers, folder):
    """Both have `folder`, with a file in it."""
    filers = both_filers
    filers[0].put(f"{folder}/file", b"data")
    wait_until(lambda: filers[1].get(f"{folder}/file"), "the file's copy", ignoring=(OSError,))
    return filers


def take(lock, path):
    with opened(path, os.O_RDWR) as file:
        lock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


CALLS = {
    "flock": lambda here: take(fcntl.flock, here / "file"),
    "lockf": lambda here: take(fcntl.lockf, here / "file"),
    "append": lambda here: append(here / "file", b" more"),
    "truncate": lambda here: os.truncate(here / "file", 1),
    "O_EXCL": lambda here: create_exclusively(here / "new"),
    "mkdir": lambda here: os.mkdir(here / "folder"),
    "link": lambda here: os.link(here / "file", here / "link"),
    "rename": lambda here: os.rename(here / "file", here / "renamed"),
    "unlink": lambda here: os.unlink(here / "file"),
}


def test_changes_and_locks_go_through_only_one_store(spare_cluster, filers, folder, new_mount):
    first, beside, second = (new_mount(filers[index].grpc_address) for index in (0, 0, 1))
    assert outcome(CALLS["flock"], first / folder) == OK
    assert (second / folder / "file").read_bytes() == b"data"
    assert {outcome(call, second / folder) for call in CALLS.values()} == {"ENOLCK"}
    assert second.log_lines(CAUSE_AND_CURE)
    assert stored_names(spare_cluster, folder) == ["file"]
    assert [filer.get(f"{folder}/file") for filer in filers] == [b"data"] * 2

    assert outcome(CALLS["append"], beside / folder) == OK
    assert not first.log_lines(CAUSE_AND_CURE) + beside.log_lines(CAUSE_AND_CURE)


def test_a_mount_keeps_its_store_for_as_long_as_it_holds_a_lock(filers, folder, new_mount):
    def claims():
        return sum(call.name == "sw-rdma.v1:store" for call in proxy.requests("DistributedLock"))

    with FilerProxy(filers[0]) as proxy:
        holder = new_mount(proxy.address)
        with opened(holder / folder / "file", os.O_RDWR) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            before = claims()
            wait_until(lambda: claims() > before, "the claim to be renewed", 20)
        assert holder.stop() == 0


def test_a_store_that_has_two_signatures_is_one_store(filers, folder, new_mount):
    """Filers that start together on an empty store each give it one."""
    def another_signature(*_):
        reply = filers[0].rpc.call("GetFilerConfiguration")
        reply.signature ^= 1
        return reply.SerializeToString()

    assert outcome(CALLS["flock"], new_mount(filers[0].grpc_address) / folder) == OK
    with FilerProxy(filers[0]) as proxy:
        proxy.intercept("GetFilerConfiguration", another_signature, once=False)
        mount = new_mount(proxy.address)
        assert outcome(CALLS["append"], mount / folder) == OK
        assert mount.stop() == 0


def test_a_host_that_is_alone_can_do_without_the_locks(filers, folder, new_mount):
    here = new_mount(filers[0].grpc_address, "--distributed-locks=false") / folder
    for name, call in CALLS.items():
        if name == "unlink":
            os.rename(here / "renamed", here / "file")
        assert outcome(call, here) == OK, name
