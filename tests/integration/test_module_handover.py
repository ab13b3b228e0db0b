"""The module's device passes to the next daemon, so its requests wait rather than fail."""

import errno
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

from harness import wait_until
from harness.module import MODULE_TIMEOUT, SimulatedModule
from harness.module_protocol import Op
from harness.service_manager import NotifySocket
from reading import raises_errno


def hand_over(module):
    mark = module.log_mark()
    module.send_signal(signal.SIGUSR2)
    module.wait_for_log("took over", mark)


def test_no_request_fails_and_no_write_is_lost(cluster, folder, module):
    module.create("/file")
    done = threading.Event()

    def write():
        count = 0
        while not done.is_set():
            module.write("/file", b"%08d" % count, 8 * count)
            count += 1
        return count

    with ThreadPoolExecutor() as pool:
        writing = pool.submit(write)
        try:
            for _ in range(3):
                hand_over(module)
        finally:
            done.set()
    module.close("/file")
    expected = b"".join(b"%08d" % count for count in range(writing.result()))
    assert cluster.filer.get(f"{folder}/file") == expected != b""


def test_all_that_the_module_may_have_cached_is_dropped(new_module, filer_proxies, cluster, folder):
    cluster.filer.put(f"{folder}/sub/file", b"hello")
    proxy = filer_proxies(cluster)
    proxy.withhold_events()
    module = new_module(filer=proxy.address)
    known = {1, module.lookup("/sub").ino, module.lookup("/sub/file").ino}
    module.device.pushes.clear()
    hand_over(module)
    wait_until(lambda: known <= set(module.device.pushes), "the pushes")


def test_after_a_crash_only_what_was_in_flight_fails(filer_proxies, cluster, folder, tmp_path):
    cluster.filer.put(f"{folder}/file", b"hello")
    proxy = filer_proxies(cluster)
    with NotifySocket() as keeper, \
            SimulatedModule(proxy.address, tmp_path, "--root", folder, env=keeper.env) as module:
        assert "READY" in keeper.receive()
        proxy.refuse("UpdateEntry")
        module.create("/written")
        module.write("/written", b"lost")
        proxy.refuse("LookupDirectoryEntry", "slow")
        in_flight = module.submit(Op.LOOKUP, "/slow")
        wait_until(lambda: any(call.name == "slow"
                               for call in proxy.requests("LookupDirectoryEntry")), "the lookup")
        module.kill()
        queued = module.submit(Op.READ, "/file", size=4096)
        proxy.heal()
        module.resume(keeper.stored)
        assert queued.result(MODULE_TIMEOUT).payload == b"hello"
        with raises_errno(errno.ECONNABORTED):
            in_flight.result(MODULE_TIMEOUT)
        with raises_errno(errno.EIO):
            module.flush("/written")


def test_sigterm_takes_the_device_back_from_the_keeper(cluster, tmp_path):
    with NotifySocket() as keeper, \
            SimulatedModule(cluster, tmp_path, env=keeper.env) as module:
        assert "READY" in keeper.receive()
        assert "device" in keeper.stored
        os.kill(module.pid, signal.SIGTERM)
        assert "STOPPING" in keeper.receive()
        assert keeper.stored == {}
