"""Servers that die, hang, come back and hand their volumes on."""

import errno
import os
import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from folder import Folder
from harness import read_direct, wait_until
from reading import (MIB, assert_same, check_file, check_read_fails, noise, opened, raises_errno,
                     store)

DATA = noise(6 * MIB)


@pytest.fixture
def file(replicated, folder, collection):
    store(replicated.filer, f"{folder}/file", DATA, MIB, collection=collection)
    return f"{folder}/file"


@pytest.fixture
def volume_id(replicated, file):
    return replicated.filer.chunks(file)[0].volume_id


def wait_for_call(pid):
    """Waits until a process is asleep in FUSE. Some kernels do not say where it sleeps."""
    def waiting():
        place = Path(f"/proc/{pid}/wchan").read_text()
        state = Path(f"/proc/{pid}/stat").read_text().split()[2]
        return state in "SD" and re.search("request_wait_answer|fuse|^0$", place)

    wait_until(waiting, "a call to reach the mount", 30)


@pytest.mark.parametrize("victim", [0, 1])
def test_one_replica_dies(replicated, new_mount, file, victim):
    mount = new_mount(replicated)
    assert read_direct(mount / file, 100, 100) == DATA[100:200]
    replicated.volume_servers[victim].kill()
    check_file(mount / file, DATA)


def test_the_preferred_replica_hangs(replicated, new_mount, file):
    mount = new_mount(replicated)
    assert read_direct(mount / file, 100, 100) == DATA[100:200]
    connections = subprocess.check_output(["ss", "-Htnp"], text=True).splitlines()
    next(server for server in replicated.volume_servers for line in connections
         if f"pid={mount.pid}," in line and line.split()[4] == server.address).freeze()
    check_file(mount / file, DATA)


def test_all_replicas_die_and_one_returns(replicated, new_mount, file, volume_id):
    mount = new_mount(replicated, "--retry-time", "1s")
    assert read_direct(mount / file, 5 * MIB, 100) == DATA[5 * MIB:][:100]
    for server in replicated.volume_servers:
        server.kill()
    check_read_fails(mount / file, DATA)
    assert mount.log_lines(f"(warning|error): .*{volume_id},")

    replicated.volume.start()
    assert_same(wait_until((mount / file).read_bytes, "the file", 60, (OSError,)), DATA)


def test_a_read_waits_for_volume_servers_to_return(replicated, new_mount, file):
    mount = new_mount(replicated)
    for server in replicated.volume_servers:
        server.kill()
    with ThreadPoolExecutor() as threads, opened(mount / file) as descriptor:
        read = threads.submit(os.read, descriptor, len(DATA))
        wait_until(lambda: not replicated.registered_servers(), "the master to notice")
        replicated.volume.start()
        assert_same(read.result(), DATA)


def test_a_volume_moves_to_another_server(replicated, new_mount, folder, collection):
    chunk, *_ = store(replicated.filer, f"{folder}/file", DATA, MIB, collection=collection,
                      replication="000")
    mount = new_mount(replicated, "--retry-time", "10s")
    assert read_direct(mount / f"{folder}/file", 100, 100) == DATA[100:200]

    (source,) = replicated.holders(chunk.volume_id)
    (target,) = set(replicated.volume_servers) - {source}
    replicated.shell(f"volume.move -source {source.address} -target {target.address} "
                     f"-volumeId {chunk.volume_id}")
    source.kill()  # Or it would relay the reads.
    wait_until(lambda: target.address in replicated.filer.locations(chunk.volume_id),
               "the filer to learn the new place", 30)

    check_file(mount / f"{folder}/file", DATA)


@pytest.mark.parametrize("outage", ["kill", "freeze"])
def test_a_filer_that_cannot_answer_is_an_error(replicated, new_mount, folder, file, outage):
    mount = new_mount(replicated, "--retry-time", "500ms")
    with opened(mount / folder) as directory, ThreadPoolExecutor() as threads:
        getattr(replicated.filer_server, outage)()
        calls = {
            "list": threads.submit(os.listdir, directory),
            "stat": threads.submit(os.stat, "file", dir_fd=directory),
            "stat of an absent name": threads.submit(os.stat, mount / "absent"),
            "open": threads.submit((mount / file).read_bytes),
        }
        assert {name: getattr(call.exception(), "errno", None) for name, call in calls.items()
                } == dict.fromkeys(calls, errno.EIO)
    assert mount.log_lines("(warning|error): .*filer")


def test_a_filer_of_another_cluster_does_not_stand_in(replicated, cluster, new_mount, folder):
    cluster.filer.put(f"{folder}/file", b"of the other cluster")
    mount = new_mount(f"{replicated.filer.grpc_address},{cluster.filer.grpc_address}",
                      "--retry-time", "3s")
    replicated.filer_server.kill()
    with raises_errno(errno.EIO):
        (mount / f"{folder}/file").read_bytes()
    mount.wait_for_log("not using filer .* shares neither a store nor a master")


def test_a_listing_that_loses_the_filer_does_not_just_end(replicated, new_mount, folder):
    for number in range(3000):
        replicated.filer.create(f"{folder}/{number}")
    mount = new_mount(replicated, "--retry-time", "500ms")
    with Folder(mount / folder) as listing:
        listing.read(10)
        replicated.filer_server.kill()
        with raises_errno(errno.EIO):
            listing.read()


def test_an_open_file_is_readable_without_the_filer(replicated, new_mount, file):
    mount = new_mount(replicated, "--retry-time", "500ms")
    with opened(mount / file) as descriptor:
        assert os.pread(descriptor, 100, 0) == DATA[:100]
        replicated.filer_server.kill()
        assert_same(os.pread(descriptor, len(DATA), 0), DATA)


def test_calls_wait_for_the_filer_to_return(replicated, new_mount, file):
    mount = new_mount(replicated)
    replicated.filer_server.kill()
    with subprocess.Popen(["cat", mount / file], stdout=subprocess.PIPE) as cat:
        wait_for_call(cat.pid)
        replicated.filer_server.start()
        assert_same(cat.communicate()[0], DATA)


@pytest.mark.parametrize("outage", ["kill", "freeze"])
def test_waiting_calls_can_be_interrupted(replicated, new_mount, outage):
    mount = new_mount(replicated, "--retry-time", "600s")
    getattr(replicated.filer_server, outage)()
    callers = [subprocess.Popen(["stat", mount / f"name-{number}"]) for number in range(40)]
    try:
        for caller in callers:
            wait_for_call(caller.pid)
    finally:
        for caller in callers:
            caller.terminate()
    assert {caller.wait(30) for caller in callers} == {-signal.SIGTERM}


@pytest.mark.parametrize("outage", ["kill", "freeze"])
def test_sigterm_does_not_wait_for_the_filer(replicated, new_mount, file, outage):
    mount = new_mount(replicated, "--retry-time", "600s")
    getattr(replicated.filer_server, outage)()
    with subprocess.Popen(["cat", mount / file]) as cat:
        wait_for_call(cat.pid)
        assert mount.stop() == 0
    assert cat.returncode != 0
