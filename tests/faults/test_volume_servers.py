"""Volume servers that die, freeze or are cut off."""

import errno
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import read_direct, wait_until
from harness.redundant import OUTAGES
from reading import MIB, assert_same, noise, opened, raises_errno

# The pause should be 3 s. Without probes it would be 10 s for a read and 30 s for a write.
FEW_SECONDS = 9

DATA = noise(4 * MIB)


@pytest.mark.parametrize("outage", OUTAGES)
def test_losing_one_server_costs_one_short_pause(cluster, new_mount, under_load, outage):
    mount = new_mount()
    victim = cluster.volume_servers[OUTAGES.index(outage)]
    with under_load(mount) as load:
        getattr(victim, outage)()
        if outage != "kill":  # The load may take many steps before it first needs that server.
            mount.wait_for_log(f"volume server {victim.address} does not")
        load.advance(10)
        pauses = load.progress().pauses
        load.advance(15)
        assert max(pauses, default=0) < FEW_SECONDS
        assert max(load.progress().pauses[len(pauses):], default=0) < 2.9
        if outage != "kill":
            assert len(mount.log_lines(f"warning: volume server {victim.address} does not")) == 1
            victim.recover()
            mount.wait_for_log(f"volume server {victim.address} answers again")


@pytest.mark.parametrize("outage", OUTAGES)
def test_losing_every_server_makes_calls_wait(cluster, new_mount, under_load, outage):
    mount = new_mount()
    with under_load(mount) as load:
        for server in cluster.volume_servers:
            getattr(server, outage)()
        mount.wait_for_log("waiting up to")
    assert load.progress().pauses


@pytest.mark.both_versions
def test_a_write_says_that_it_waits_and_does_not_call_a_dead_cluster_full(cluster, new_mount,
                                                                          folder):
    """The master takes 10 s over each refusal, in the words that it has for a full cluster."""
    cluster.filer.mkdir(folder)
    mount = new_mount("--retry-time", "12s")
    for server in cluster.volume_servers:
        server.kill()
    wait_until(lambda: not cluster.registered_servers(), "the master to miss its servers")
    with raises_errno(errno.EIO):
        (mount / f"{folder}/file").write_bytes(DATA[:MIB])
    assert mount.log_lines("waiting up to .* no volume server")


def test_a_write_does_not_wait_for_the_other_replica(cluster, new_mount, folder):
    """No read has met the frozen server, and two of three volumes have a copy on it."""
    cluster.filer.mkdir(folder)
    mount = new_mount()
    cluster.volume.freeze()
    for number in range(20):
        start = time.monotonic()
        (mount / f"{folder}/{number}").write_bytes(DATA[:MIB // 2])
        assert time.monotonic() - start < FEW_SECONDS
    cluster.recover()
    for number in range(20):
        assert_same(cluster.filer.get(f"{folder}/{number}"), DATA[:MIB // 2])


def test_a_read_gives_up_after_the_retry_time_and_not_twice_that(cluster, new_mount, folder):
    cluster.filer.put(f"{folder}/file", DATA)
    mount = new_mount("--retry-time", "4s")
    with opened(mount / f"{folder}/file") as descriptor:
        for server in cluster.volume_servers:
            server.kill()
        start = time.monotonic()
        with raises_errno(errno.EIO):
            os.read(descriptor, MIB)
        assert 4 <= time.monotonic() - start < 8
        cluster.recover()
        assert_same(os.pread(descriptor, len(DATA), 0), DATA)


@pytest.mark.parametrize("outage", ["kill", "freeze"])
def test_readers_of_a_dead_server_do_not_starve_others(cluster, new_mount, folder, lone_chunk,
                                                       outage):
    """The waiting readers want several times the memory that there is, and every fetch thread."""
    doomed, spared = cluster.volume_servers[:2]
    for number in range(24):
        cluster.filer.create(f"{folder}/{number}", [lone_chunk(doomed, DATA)])
    cluster.filer.create(f"{folder}/spared", [lone_chunk(spared, DATA)])
    mount = new_mount("--memory-budget", "64MiB", "--retry-time", "300s")
    assert read_direct(mount / f"{folder}/0", MIB, 4096) == DATA[MIB:][:4096]
    getattr(doomed, outage)()
    readers = [subprocess.Popen(["dd", f"if={mount / folder}/{number}", "bs=1M", "iflag=direct",
                                 "count=1", "status=none"], stdout=subprocess.PIPE)
               for number in range(24)]
    with ThreadPoolExecutor() as threads:
        try:
            mount.wait_for_log("waiting up to")
            healthy = threads.submit((mount / f"{folder}/spared").read_bytes)
            assert_same(healthy.result(30), DATA)
            assert not any(reader.poll() is not None for reader in readers)
        finally:
            doomed.recover()
    for reader in readers:
        assert_same(reader.communicate()[0], DATA[:MIB])
