"""What a successful close or fsync means, and what an unsuccessful one says."""

import contextlib
import ctypes
import errno
import mmap
import os
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Cluster, Mount, free_port, host_port, read_direct, wait_until
from harness.network import LOOPBACK
from place import append, overwrite, patched
from reading import KIB, MIB, assert_same, noise, opened, raises_errno
from versions import both_versions

MNT_FORCE = 1
MNT_DETACH = 2

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root may mount and force unmounts")


@contextlib.contextmanager
def doomed(path, flags=os.O_RDWR | os.O_CREAT):
    """A descriptor whose close may fail, since its daemon or its data will be gone by then."""
    descriptor = os.open(path, flags)
    try:
        yield descriptor
    finally:
        with contextlib.suppress(OSError):
            os.close(descriptor)


def check_writes_fail(mount, number):
    """The error must come from the call that promises safety, and must not go away."""
    descriptor = os.open(mount / "closed", os.O_WRONLY | os.O_CREAT)
    os.write(descriptor, b"never stored")
    with raises_errno(number):
        os.close(descriptor)
    with doomed(mount / "synced") as descriptor:
        os.write(descriptor, b"never stored")
        for _ in range(2):
            with raises_errno(number):
                os.fsync(descriptor)
    assert (mount / "closed").read_bytes() == (mount / "synced").read_bytes() == b""


def test_what_was_closed_or_synced_survives_a_kill(place):
    mount, data = place.mount(), noise(9 * MIB + 1)
    with doomed(mount / "synced") as synced, doomed(mount / "mapped") as mapped, \
            doomed(mount / "o_sync", os.O_WRONLY | os.O_CREAT | os.O_SYNC) as o_sync:
        (mount / "closed").write_bytes(data)
        os.write(synced, data)
        os.fsync(synced)
        os.ftruncate(mapped, 5000)
        with mmap.mmap(mapped, 5000) as memory:
            os.write(o_sync, b"at once")
            memory[:] = data[:5000]
            memory.flush()
            mount.kill()
    place.check({"closed": data, "synced": data, "mapped": data[:5000], "o_sync": b"at once"})


def test_a_kill_in_the_middle_of_a_rewrite_leaves_the_last_commit(place):
    place.put("file", noise(MIB))
    proxy = place.proxy()
    mount = place.mount(via=proxy)
    with doomed(mount / "file") as descriptor:
        proxy.intercept("UpdateEntry", lambda *_: mount.kill() or b"", "file")
        os.write(descriptor, noise(MIB, "new"))
        with pytest.raises(OSError):
            os.fsync(descriptor)
    place.check({"file": noise(MIB)})


@both_versions
def test_no_room_for_a_volume_gives_enospc(place, collection):
    place.collection = collection
    place.filer.create(place.path("file"))
    descriptor = os.open(place.mount("--disk-type=absent", "--retry-time=0") / "file", os.O_WRONLY)
    os.write(descriptor, b"never stored")
    with raises_errno(errno.ENOSPC):
        os.close(descriptor)


@pytest.mark.parametrize("text", [
    "DeadlineExceeded desc = context deadline exceeded",
    "Canceled desc = grpc: the client connection is closing",
], ids=["its own", "another's"])
def test_a_write_outlasts_an_assignment_whose_new_volume_the_master_loses(place, text):
    proxy = place.proxy()
    failure = place.filer.rpc.schema.message("AssignVolumeResponse",
                                             error=f"assign volume: rpc error: code = {text}")
    proxy.intercept("AssignVolume", lambda *_: failure.SerializeToString())
    (place.mount(via=proxy) / "file").write_bytes(noise(MIB))
    assert len(proxy.requests("AssignVolume")) >= 2
    place.check({"file": noise(MIB)})


@needs_root
def test_a_full_disk_gives_enospc(place, collection):
    place.collection = collection
    server = place.cluster.new_volume_server("-disk=tiny")
    with contextlib.ExitStack() as stack:
        stack.callback(place.cluster.volume_servers.remove, server)
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tiny", server.data_dir],
                       check=True)
        stack.callback(subprocess.run, ["umount", "-l", server.data_dir], check=True)
        stack.callback(server.kill)
        server.start()
        (place.mount("--disk-type=tiny") / "fits").write_bytes(noise(100 * KIB))
        mount = place.mount("--disk-type=tiny", "--retry-time=0")
        descriptor = os.open(mount / "too large", os.O_WRONLY | os.O_CREAT)
        os.write(descriptor, noise(3 * MIB))
        with raises_errno(errno.ENOSPC):
            os.close(descriptor)
        assert_same(place.filer.get(place.path("fits")), noise(100 * KIB))


def test_a_used_up_quota_gives_edquot(place, collection):
    place.collection = collection
    mount = place.mount("--quota=1MiB")
    with doomed(mount / "mapped") as descriptor:
        os.ftruncate(descriptor, 4096)
        place.put("large", noise(2 * MIB))
        wait_until(lambda: os.statvfs(mount.path).f_bavail == 0, "the quota to be used up")
        with raises_errno(errno.EDQUOT):
            os.write(descriptor, b"refused")
        with mmap.mmap(descriptor, 4096) as memory:
            memory[:7] = b"refused"
            with raises_errno(errno.EDQUOT):
                os.fsync(descriptor)


@both_versions
def test_a_path_that_the_filer_keeps_read_only_gives_erofs(place):
    for name in ("closed", "synced"):
        place.filer.create(place.path(name))
    place.cluster.add_rule(f"{place.folder}/", "-readOnly", lambda answer: bool(answer.error))
    mount = place.mount("--retry-time=hard")
    check_writes_fail(mount, errno.EROFS)
    with raises_errno(errno.EROFS):
        (mount / "new").mkdir()


def test_a_volume_server_that_is_down_gives_eio(place):
    assigned = place.filer.assign(collection=place.collection)
    assigned.location.url = host_port(LOOPBACK, free_port())
    proxy = place.proxy()
    proxy.intercept("AssignVolume", lambda *_: assigned.SerializeToString(), once=False)
    check_writes_fail(place.mount("--retry-time=0", via=proxy), errno.EIO)


def test_a_commit_that_does_not_reach_the_filer_gives_eio(place):
    proxy = place.proxy()
    proxy.refuse("UpdateEntry")
    check_writes_fail(place.mount("--retry-time=0", via=proxy), errno.EIO)


def test_bytes_whose_upload_has_failed_are_not_read_as_a_hole(place):
    proxy = place.proxy()
    proxy.refuse("AssignVolume")
    mount = place.mount("--retry-time=0", "--chunk-size=1M", via=proxy)
    with doomed(mount / "file") as descriptor:
        os.write(descriptor, noise(MIB))

        def given_up():
            try:
                seen = read_direct(mount / "file", 0, 4 * KIB)
            except OSError as error:
                return error.errno == errno.EIO
            assert seen in (noise(MIB)[:4 * KIB], b"")
            return not seen

        wait_until(given_up, "the upload to fail")
        with raises_errno(errno.EIO):
            os.fsync(descriptor)


def test_a_loss_in_the_background_reaches_every_writers_close(place):
    proxy = place.proxy()
    mount = place.mount("--retry-time=0", via=proxy)
    descriptors = [os.open(mount / "file", os.O_WRONLY | os.O_CREAT) for _ in range(2)]
    proxy.refuse("UpdateEntry", "file")
    os.write(descriptors[0], b"never stored")
    mount.wait_for_log("writes to .*/file were lost")
    proxy.heal()
    for descriptor in descriptors:
        with raises_errno(errno.EIO):
            os.close(descriptor)
    append(mount / "file", b"a new start")
    assert place.filer.get(place.path("file")) == b"a new start"


@both_versions
@pytest.mark.parametrize("access", ["direct", "filer-proxy"])
@pytest.mark.parametrize("sync", [False, True])
def test_fsync_uploads_asks_the_volume_server_to_sync(proxied, proxy, new_mount, folder, access,
                                                      sync):
    filer = proxied.filer
    mount = new_mount(f"{filer.address}.{filer.grpc_address.rpartition(':')[2]}", "--root", folder,
                      f"--volume-access={access}", f"--fsync-uploads={sync}")
    (mount / "file").write_bytes(noise(5 * MIB))
    os.truncate(mount / "file", 5 * MIB - 1)
    targets = [target for chunk in filer.chunks(f"{folder}/file")
               for target in proxy.uploads(chunk.file_id)]
    # The filer's proxy offers no way to sync later.
    assert ["fsync=true" in target for target in targets] == [sync or access != "direct"] * 2


def test_sigterm_stores_what_is_unflushed(place):
    mount = place.mount()
    with doomed(mount / "written") as written, doomed(mount / "mapped") as mapped:
        os.ftruncate(mapped, 5000)
        with mmap.mmap(mapped, 5000) as memory:
            memory[:] = noise(5000)
            os.write(written, noise(5 * MIB))
            mount.send_signal(signal.SIGTERM)
            assert mount.wait() == 0
    place.check({"written": noise(5 * MIB), "mapped": noise(5000)})


def test_sigterm_reports_what_it_could_not_store(place):
    proxy = place.proxy()
    mount = place.mount("--retry-time=2s", via=proxy)
    with doomed(mount / "one") as one, doomed(mount / "two") as two:
        proxy.refuse("UpdateEntry")
        os.write(one, b"never stored")
        os.write(two, b"never stored")
        mount.send_signal(signal.SIGTERM)
        assert mount.wait() == 1
    assert mount.log_lines("writes to .*/one were lost")
    assert mount.log_lines("writes to .*/two were lost")


def test_a_lazy_unmount_lets_writers_finish(place):
    mount = place.mount()
    with opened(mount / "file", os.O_WRONLY | os.O_CREAT) as descriptor:
        os.write(descriptor, b"before, ")
        mount.unmount(lazy=True)
        os.write(descriptor, b"and after")
    assert mount.wait() == 0
    place.check({"file": b"before, and after"})


@needs_root
def test_a_forced_unmount_stores_what_is_unflushed(place):
    mount = place.mount()
    with doomed(mount / "file") as descriptor:
        os.write(descriptor, noise(5 * MIB))
        # Not by a child process, whose copy of the descriptor would flush as it closes.
        assert ctypes.CDLL(None).umount2(bytes(mount.path), MNT_FORCE | MNT_DETACH) == 0
        assert mount.wait() == 0
    place.check({"file": noise(5 * MIB)})


def test_a_cluster_that_is_just_starting_is_waited_for(tmp_path):
    block, cluster = noise(3 * MIB), Cluster(tmp_path / "cluster")
    try:
        cluster.spawn()
        with Mount(cluster, tmp_path / "mount") as mount, (mount / "file").open("wb") as file:
            for number in range(100):
                file.write(patched(block, 0, b"%d" % number))
        stored = memoryview(cluster.filer.get("/file"))
    finally:
        cluster.stop()
        for volume in cluster.volume.data_dir.glob("*.dat"):
            volume.unlink()
    assert len(stored) == 300 * MIB
    for number in range(100):
        assert_same(bytes(stored[3 * MIB * number:][:3 * MIB]), patched(block, 0, b"%d" % number))


def test_a_master_that_is_being_elected_is_waited_for(replicated, new_mount, folder):
    mount = new_mount(replicated, "--root", folder)
    replicated.master.kill()
    replicated.master.spawn()
    try:
        (mount / "file").write_bytes(noise(5 * MIB))
    finally:
        replicated.wait_ready()
    assert_same(replicated.filer.get(f"{folder}/file"), noise(5 * MIB))


def test_a_filer_that_restarts_is_waited_for(replicated, new_mount, folder):
    mount = new_mount(replicated, "--root", folder)
    descriptor = os.open(mount / "file", os.O_WRONLY | os.O_CREAT)
    replicated.filer_server.kill()
    replicated.filer_server.spawn()
    os.write(descriptor, noise(5 * MIB))
    os.close(descriptor)
    assert_same(replicated.filer.get(f"{folder}/file"), noise(5 * MIB))


def test_many_small_writes_keep_the_entry_small(place):
    mount, lines = place.mount(), [b"line %d\n" % number for number in range(150)]
    overwritten = noise(MIB)
    (mount / "overwritten").write_bytes(overwritten)
    for number, line in enumerate(lines):
        append(mount / "appended", line)
        offset = number * 7919 * 13 % (MIB - 100)
        overwrite(mount / "overwritten", offset, line)
        overwritten = patched(overwritten, offset, line)
    assert max(len(place.chunks("appended")), len(place.chunks("overwritten"))) <= 32
    place.check({"appended": b"".join(lines), "overwritten": overwritten})


def test_writers_that_far_exceed_the_memory_budget_all_succeed(place, collection):
    place.collection = collection
    mount, block, count = place.mount("--memory-budget=64MiB"), noise(MIB), 150
    everyone = threading.Barrier(count, timeout=120)

    def write(number):
        with (mount / str(number)).open("wb", buffering=0) as file:
            everyone.wait()
            file.write(b"%d" % number)
            for offset in range(0, MIB, 64 * KIB):
                file.write(block[offset:offset + 64 * KIB])
            everyone.wait()

    with ThreadPoolExecutor(count) as pool:
        list(pool.map(write, range(count)))
    for number in range(count):
        assert_same(place.filer.get(place.path(number)), b"%d" % number + block)
    place.cluster.shell(f"collection.delete -collection={collection} -apply")
