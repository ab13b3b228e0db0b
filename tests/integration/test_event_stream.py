"""Caches are trusted only while the filer's event stream is known to be up to date."""

import os
import threading
import time

import pytest

from harness import Process, free_port, request, wait_until, weed
from harness.waiting import outlast_the_kernel, wait_for_replacement
from versions import both_versions, needs_weed

needs_heartbeats = needs_weed(4, 28, "the heartbeat")

# Far less than the hour for which a relaxed mount keeps what the stream vouches for.
SOON = 20
SECOND = 10**9


def is_cached(mount, proxy, name="file"):
    """Whether a stat is answered without a question, once the kernel has to ask the daemon."""
    def questions():
        return [call.name for call in proxy.requests("LookupDirectoryEntry")].count(name)

    (mount / name).stat()
    before = questions()
    outlast_the_kernel()
    (mount / name).stat()
    return questions() == before


def caching_mount(place, proxy):
    place.put("file", b"old")
    mount = place.listening_mount("--consistency=relaxed", via=proxy)
    wait_until(lambda: is_cached(mount, proxy), "the cache to be trusted", SOON)
    return mount


@needs_heartbeats
def test_an_idle_mount_lives_on_heartbeats(place):
    proxy = place.proxy()
    heartbeats = []
    proxy.edit_stream(lambda message: heartbeats.append(message.ts_ns) or True)
    mount = caching_mount(place, proxy)
    before = proxy.calls()
    # That is longer than a stream without heartbeats may be silent.
    start = time.time_ns()
    wait_until(lambda: max(heartbeats) > start + 21 * SECOND, "five heartbeats")
    assert is_cached(mount, proxy)
    calls = proxy.calls() - before
    assert calls["SubscribeMetadata"] == 0


@needs_heartbeats
def test_a_stream_that_falls_silent_vouches_for_nothing(place):
    proxy = place.proxy()
    flowing = threading.Event()
    flowing.set()
    proxy.edit_stream(lambda _: flowing.wait(120))
    mount = caching_mount(place, proxy)
    try:
        flowing.clear()
        place.put("file", b"longer")
        wait_for_replacement(mount / "file", b"longer", SOON)
        assert not is_cached(mount, proxy)
    finally:
        flowing.set()
    wait_until(lambda: is_cached(mount, proxy), "the cache to be trusted again", SOON)
    assert len(proxy.requests("SubscribeMetadata")) == 1


@both_versions
def test_a_stream_that_lags_vouches_for_nothing(place):
    proxy = place.proxy()
    lagging, ended = threading.Event(), threading.Event()

    def age(message):
        message.ts_ns -= 30 * SECOND if lagging.is_set() and message.ts_ns else 0
        return True

    def keep_busy():
        while not ended.wait(0.05):
            place.filer.create(place.path("busy"), content=os.urandom(8))

    proxy.edit_stream(age)
    mount = caching_mount(place, proxy)
    busy = threading.Thread(target=keep_busy)
    busy.start()
    try:
        lagging.set()
        wait_until(lambda: not is_cached(mount, proxy), "the cache to be distrusted", SOON)
        lagging.clear()
        wait_until(lambda: is_cached(mount, proxy), "the cache to be trusted again", SOON)
    finally:
        ended.set()
        busy.join()


@both_versions
@pytest.mark.parametrize("step", [-3, -3600, 3600])
def test_caching_goes_on_after_the_filers_clock_is_set(place, step):
    proxy = place.proxy()
    schema = place.filer.rpc.schema
    offset = 0

    def ping(_, forward):
        reply = schema.message("PingResponse").FromString(forward())
        reply.start_time_ns += offset
        return reply.SerializeToString()

    def stream(asked, _):
        asked.since_ns -= offset
        messages = place.filer.rpc.channel.unary_stream("/filer_pb.SeaweedFiler/SubscribeMetadata")(
            asked.SerializeToString())
        streams.append(messages)
        for body in messages:
            message = schema.message("SubscribeMetadataResponse").FromString(body)
            message.ts_ns += offset if message.ts_ns else 0
            yield message.SerializeToString()

    def stays_cached_beside_changes():
        for _ in range(3):
            place.filer.create(place.path("busy"), content=os.urandom(8))
            if not is_cached(mount, proxy):
                return False
        return True

    streams = []
    proxy.intercept("Ping", ping, once=False)
    proxy.intercept("SubscribeMetadata", stream, once=False)
    try:
        mount = caching_mount(place, proxy)
        offset = step * SECOND
        wait_until(stays_cached_beside_changes, "the cache to be trusted", 2 * SOON)
        place.put("file", b"longer")
        wait_for_replacement(mount / "file", b"longer", SOON)
        assert mount.stop() == 0
    finally:
        for messages in streams:
            messages.cancel()


@needs_weed(4, 53, "the admin server whose flags this test gives")
def test_the_admin_page_lists_a_mount(place, tmp_path):
    place.listening_mount()
    port = free_port()
    command = [weed(), "-logtostderr", "admin", f"-master={place.cluster.master.address}",
               "-ip=127.0.0.1", f"-port={port}", "-port.legacy=0"]
    with Process(command, tmp_path / "admin.log", cwd=tmp_path,
                 env={"HOME": str(tmp_path)}) as admin:
        admin.wait_for(lambda: place.folder in request(
            "GET", f"127.0.0.1:{port}", "/cluster/mount-clients").body.decode(),
            "the mount on the page", 60, ignoring=(OSError,))
        admin.kill()
