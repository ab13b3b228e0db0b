"""Two filers of one master that each keep a store of their own, and copy each other's changes.

No lock makes that safe, since its next holder may read a store that the last change has yet to
reach. tests/faults/test_shared_store.py has the arrangement that works.
"""

import fcntl
import os

import pytest

from harness import Filer, wait_until
from harness.cluster import Server
from harness.racing import OK, outcome
from hosts import create_exclusively
from place import append
from reading import opened
from versions import both_versions
from writing import stored_names

pytestmark = both_versions

CAUSE_AND_CURE = "(warning|error): .*separate stores.*one store"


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


def test_changes_and_locks_fail_and_the_log_says_why(spare_cluster, filers, folder, new_mount):
    mounts = [new_mount(filer.grpc_address) for filer in filers]
    for mount in mounts:
        assert (mount / folder / "file").read_bytes() == b"data"
        assert [name for name, call in CALLS.items() if outcome(call, mount / folder) == OK] == []
        assert mount.log_lines(CAUSE_AND_CURE)
    assert stored_names(spare_cluster, folder) == ["file"]
    assert [filer.get(f"{folder}/file") for filer in filers] == [b"data"] * 2


def test_a_host_that_is_alone_can_do_without_the_locks(filers, folder, new_mount):
    here = new_mount(filers[0].grpc_address, "--distributed-locks=false") / folder
    for name, call in CALLS.items():
        if name == "unlink":
            os.rename(here / "renamed", here / "file")
        assert outcome(call, here) == OK, name
