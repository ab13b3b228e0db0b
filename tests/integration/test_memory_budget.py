"""One budget bounds names, listings and buffers together."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from folder import Folder
from harness.waiting import outlast_the_replay
from reading import MIB, assert_same, noise, opened, store

BUDGET = "--memory-budget=64MiB"
METADATA_SHARE = 8 * MIB

# With their attributes, these take about five times that share.
FILES = 2000
BALLAST = {"xattr-user.ballast": b"x" * 20_000}


@pytest.fixture(scope="module")
def tree(cluster):
    """Twenty folders of a hundred files."""
    def create(number):
        cluster.filer.create(f"/heavy/{number % 20}/{number}", content=b"%d" % number,
                             extended=BALLAST)

    for number in range(20):
        cluster.filer.mkdir(f"/heavy/{number}")
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(create, range(FILES)))
    outlast_the_replay()
    yield "/heavy"
    cluster.filer.delete("/heavy")


def test_a_walk_makes_the_kernel_forget_names(cluster, new_mount, tree):
    mount = new_mount(cluster, BUDGET, "--root", tree)
    idle = mount.peak_memory()
    with opened(mount / "0/0") as held, opened(mount / "1") as folder:
        for _ in range(2):
            seen = [path for path in mount.path.rglob("*") if path.is_file()]
            assert len(seen) == FILES
        assert mount.peak_memory() - idle < 2 * METADATA_SHARE

        # What is in use has kept its name, and what was forgotten comes back.
        assert os.readlink(f"/proc/self/fd/{held}") == str(mount / "0/0")
        assert os.readlink(f"/proc/self/fd/{folder}") == str(mount / "1")
        assert all(path.read_bytes() == path.name.encode() for path in seen[::50])


def test_open_listings_take_short_pages_once_memory_is_short(cluster, new_mount, tree):
    mount = new_mount(cluster, BUDGET, "--root", tree)
    idle = mount.peak_memory()
    with ExitStack() as stack:
        folders = [stack.enter_context(Folder(mount / "3")) for _ in range(100)]
        first = [folder.read(3) for folder in folders]
        assert mount.peak_memory() - idle < 4 * METADATA_SHARE
        assert {len(set(names + folder.read())) for names, folder in zip(first, folders)} == {102}


def test_a_thousand_large_files_open_and_being_read(cluster, new_mount, folder):
    data = noise(8 * MIB)
    chunks = store(cluster.filer, f"{folder}/0", data, MIB)
    for number in range(1, 1000):
        cluster.filer.create(f"{folder}/{number}", chunks)
    mount = new_mount(cluster, BUDGET, "--root", folder)
    idle = mount.peak_memory()
    with ExitStack() as stack, ThreadPoolExecutor(16) as threads:
        files = [stack.enter_context(opened(mount / str(number))) for number in range(1000)]
        for start in threads.map(lambda file: os.read(file, 256 * 1024), files):
            assert_same(start, data[:256 * 1024])
    assert mount.peak_memory() - idle < 64 * MIB


def test_the_module_is_told_to_forget_names_too(new_module, tree):
    module = new_module(BUDGET, "--root", tree)
    idle = module.peak_memory()
    for number in range(20):
        assert len(module.names(f"/{number}")) == FILES // 20
    assert module.get("/0/0") == b"0"
    assert module.peak_memory() - idle < 4 * METADATA_SHARE
