"""Filers that fail, with and without a second one, and an event stream that stalls."""

import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import wait_until, weed_version
from harness.filer_proxy import FilerProxy
from harness.redundant import OUTAGES
from harness.waiting import wait_for_replacement

SWITCH = "warning: filer .* does not answer; using"


@pytest.mark.both_versions
@pytest.mark.parametrize("outage", OUTAGES)
def test_the_other_filer_takes_over_once(cluster, new_mount, under_load, outage):
    # Only a name that a frozen filer may yet change is allowed to wait for it. But filers pass each
    # lock on to the one that owns its name. The master gives up a frozen one in the end, and never
    # one that it still hears from, so there the changes must wait without failing.
    forwarded = outage != "kill"
    allowed_wait = {"freeze": "may yet change",
                    "cut_off": "waiting up to" if forwarded else None}.get(outage)
    mount = new_mount("--retry-time", "3m" if forwarded else "40s", filer=cluster.filer_addresses)
    with under_load(mount) as load:
        getattr(cluster.filer_servers[0], outage)()
        mount.wait_for_log(SWITCH)
        load.advance(30, unless=lambda: allowed_wait and mount.log_lines(allowed_wait))
        if outage == "freeze":
            # As the manual says to: woken, it could store an update that it had already checked.
            cluster.filer_servers[0].kill()
    assert len(mount.log_lines(SWITCH)) == 1
    assert not mount.log_lines("separate stores")


def test_a_move_to_another_store_is_warned_of(cluster, new_mount, folder):
    with FilerProxy(cluster.filers[1]) as proxy:
        def another_store(*_):
            reply = cluster.filers[1].rpc.call("GetFilerConfiguration")
            reply.signature ^= 1
            return reply.SerializeToString()

        proxy.intercept("GetFilerConfiguration", another_store, once=False)
        mount = new_mount(filer=f"{cluster.filer.grpc_address},{proxy.address}")
        cluster.filer_server.kill()
        (mount / folder).mkdir()
        mount.wait_for_log("have separate stores")
        assert mount.stop() == 0


def test_reads_through_a_filer_follow_it(cluster, new_mount, under_load):
    mount = new_mount("--volume-access=filer-proxy", filer=cluster.filer_addresses)
    with under_load(mount) as load:
        cluster.filer_servers[0].kill()
        load.advance(30)


def test_events_come_from_the_filer_that_took_over(cluster, new_mount, folder):
    cluster.filer.put(f"{folder}/file", b"first")
    mount = new_mount("--consistency=relaxed", filer=cluster.filer_addresses)
    file = mount / f"{folder}/file"
    assert file.read_bytes() == b"first"
    cluster.filer_servers[0].freeze()
    for text in (b"while nobody listened", b"afterwards"):
        cluster.filers[1].put(f"{folder}/file", text)
        wait_for_replacement(file, text)


@pytest.mark.parametrize("outage", OUTAGES)
def test_a_hard_mount_waits_for_its_only_filer(cluster, new_mount, under_load, outage):
    mount = new_mount("--retry-time", "hard")
    with under_load(mount):
        getattr(cluster.filer_server, outage)()
        if outage == "kill":
            mount.wait_for_log("waiting for as long as it takes")
        else:
            with pytest.raises(subprocess.TimeoutExpired):
                subprocess.run(["stat", mount / "absent"], timeout=6, check=False)


@pytest.mark.both_versions
@pytest.mark.skipif(weed_version() >= (4, 28), reason="this filer's heartbeats show a stall")
def test_a_stream_that_stalls_is_opened_anew(cluster, new_mount, folder):
    # Inline, since a freed needle would give the change away once the kernel had evicted the page.
    cluster.filer.create(f"{folder}/file", content=b"first")
    with FilerProxy(cluster.filer) as proxy:
        proxy.withhold_events()
        mount = new_mount("--consistency=relaxed", filer=proxy.address)
        wait_until(lambda: proxy.requests("SubscribeMetadata"), "the subscription")
        proxy.heal()  # The stream that is open stays silent.
        file = mount / f"{folder}/file"
        assert file.read_bytes() == b"first"
        cluster.filer.create(f"{folder}/file", content=b"second")
        assert file.read_bytes() == b"first"
        wait_for_replacement(file, b"second", 90)
        first, second, *_ = proxy.requests("SubscribeMetadata")
        assert first.client_name != second.client_name, "a real filer would spin"
        assert first.client_id == second.client_id and first.client_epoch < second.client_epoch
        assert mount.stop() == 0


@pytest.mark.both_versions
def test_a_busy_stream_carries_a_peers_events_after_a_restart(cluster, new_mount, folder):
    """The mount subscribes again before the restarted filer has heard of the other."""
    def sees_the_peers_change():
        cluster.filer.create(f"{folder}/busy", content=os.urandom(8))
        return file.read_bytes() == b"second"

    cluster.filer.create(f"{folder}/file", content=b"first")
    mount = new_mount("--consistency=relaxed", "--root", folder)
    file = mount / "file"
    cluster.filer_server.kill()
    cluster.recover()
    assert file.read_bytes() == b"first"
    cluster.filers[1].create(f"{folder}/file", content=b"second")
    wait_until(sees_the_peers_change, "the change to show", 90)


class Sleeper:
    """Makes a filer fall silent just as it is sent a change, which it carries out on waking."""

    def __init__(self, proxy, method):
        self.asleep, self.awake, self.done = (threading.Event() for _ in range(3))
        proxy.intercept(method, self._hold)
        proxy.intercept("GetFilerConfiguration", self._probe, once=False)

    def _hold(self, _, forward):
        self.asleep.set()
        self.awake.wait(120)
        try:
            return forward()
        finally:
            self.done.set()

    def _probe(self, _, forward):
        if self.asleep.is_set():
            self.done.wait(120)
        return forward()


@pytest.mark.parametrize("method", ["DeleteEntry", "AtomicRenameEntry", "UpdateEntry"])
def test_a_filer_that_wakes_late_destroys_nothing(cluster, new_mount, folder, method):
    with FilerProxy(cluster.filer) as proxy, ThreadPoolExecutor() as threads:
        mount = new_mount(filer=f"{proxy.address},{cluster.filers[1].grpc_address}")
        (mount / folder).mkdir()
        file, other = mount / f"{folder}/file", mount / f"{folder}/other"
        file.write_bytes(b"first")
        sleeper = Sleeper(proxy, method)
        if method == "DeleteEntry":
            file.unlink()
        elif method == "AtomicRenameEntry":
            file.rename(other)
        else:
            with file.open("r+b") as opened:
                opened.write(b"FIRST")
        assert mount.log_lines(SWITCH)

        rewrite = threads.submit(file.write_bytes, b"second")
        wait_until(lambda: rewrite.done() or mount.log_lines("may yet change"), "the new write")
        sleeper.awake.set()
        assert sleeper.done.wait(60)
        rewrite.result()
        assert cluster.filer.get(f"{folder}/file") == b"second"
        if method == "AtomicRenameEntry":
            assert cluster.filer.get(f"{folder}/other") == b"first"
        assert mount.stop() == 0


@pytest.mark.parametrize("leave", ["unlink", "rename"])
def test_a_filer_that_wakes_late_brings_no_name_back(cluster, new_mount, folder, leave):
    with FilerProxy(cluster.filer) as proxy, ThreadPoolExecutor() as threads:
        mount = new_mount(filer=f"{proxy.address},{cluster.filers[1].grpc_address}")
        (mount / folder).mkdir()
        file, other = mount / f"{folder}/file", mount / f"{folder}/other"
        sleeper = Sleeper(proxy, "CreateEntry")
        file.write_bytes(b"first")

        leaving = threads.submit(file.unlink if leave == "unlink" else lambda: file.rename(other))
        wait_until(lambda: leaving.done() or mount.log_lines("may yet change"), f"the {leave}")
        sleeper.awake.set()
        assert sleeper.done.wait(60)
        leaving.result()
        found = {path.name: path.read_bytes() for path in (new_mount() / folder).iterdir()}
        assert found == ({} if leave == "unlink" else {"other": b"first"})
        assert mount.stop() == 0
