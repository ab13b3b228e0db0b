"""Volumes that are vacuumed, moved, encoded, unmounted or filled while they are in use."""

import errno
import os
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import read_direct, request, wait_until, weed_version
from harness.maintenance import Maintenance
from reading import MIB, assert_same, noise, prose, raises_errno

needs_old_places = pytest.mark.skipif(
    weed_version() >= (4, 53), reason="this volume server looks its replicas up for each upload")


@pytest.mark.parametrize("kind", Maintenance.KINDS)
def test_maintenance_goes_unnoticed(cluster, new_mount, under_load, folder, kind):
    collection = kind.replace("_", "")
    cluster.spread_volumes(collection)
    mount = new_mount("--collection", collection)
    with under_load(mount) as load:
        volume_id = cluster.filer.chunks(f"{folder}/worker-0/0")[0].volume_id
        if kind == "vacuum":
            cluster.delete_needle(wait_until(
                lambda: (chunk := cluster.filer.upload(b"garbage", collection=collection))
                and chunk.volume_id == volume_id and chunk, "a needle in that volume"))
            cluster.vacuum(volume_id)  # This one makes sure that it happens.
        getattr(Maintenance(cluster, volume_id, lambda: load.advance(10), random.Random(1)), kind)()
    assert not mount.log_lines("error: ")


def move_one_copy(cluster, volume_id):
    """Returns the server that it has left, to which the other holder goes on replicating."""
    stays, source = cluster.holders(volume_id)
    request("PUT", stays.address, f"/{volume_id},7fffffff01020304", b"to look its replica up")
    [target] = set(cluster.volume_servers) - {stays, source}
    cluster.shell(f"volume.move -source {source.address} -target {target.address} "
                  f"-volumeId {volume_id}")
    wait_until(lambda: set(cluster.filer.locations(volume_id)) == {stays.address, target.address},
               "the filer to learn the new place")
    return source


@pytest.mark.both_versions
def test_writes_after_a_move_get_both_copies(cluster, new_mount, folder):
    """The server that stays remembers the old place of its replica, and sends its copies there."""
    cluster.ask_master("/vol/grow?count=1&collection=copies")
    cluster.filer.mkdir(folder)
    mount = new_mount("--collection", "copies", "--root", folder)
    (mount / "before").write_bytes(prose(MIB))
    [chunk] = cluster.filer.chunks(f"{folder}/before")
    move_one_copy(cluster, chunk.volume_id)

    for number in range(6):
        data = (noise if number % 2 else prose)(MIB + number)
        (mount / str(number)).write_bytes(data)
        [chunk] = cluster.filer.chunks(f"{folder}/{number}")
        for server in cluster.holders(chunk.volume_id):
            assert_same(request("GET", server.address, f"/{chunk.file_id}").body, data)


@pytest.mark.both_versions
@needs_old_places
@pytest.mark.parametrize("outage, sign", [("freeze", "is left out"), ("kill", "to replicas")])
def test_a_volume_whose_old_place_is_down_is_left_alone(cluster, new_mount, folder, outage, sign):
    """Its uploads stall or fail, although both of its servers answer."""
    cluster.spread_volumes(outage)
    cluster.filer.mkdir(folder)
    mount = new_mount("--collection", outage, "--root", folder, "--log-level", "debug")
    (mount / "before").write_bytes(noise(MIB))
    moved = cluster.filer.chunks(f"{folder}/before")[0].volume_id
    source = move_one_copy(cluster, moved)
    cluster.spread_volumes(outage, without={moved})
    getattr(source, outage)()
    wait_until(lambda: (mount / "meanwhile").write_bytes(noise(MIB)) and mount.log_lines(sign),
               "the outage to be noticed")

    mark = mount.log_mark()
    for number in range(30):
        (mount / str(number)).write_bytes(noise(MIB))
    failures = mount.log_lines(f"upload of {moved},.* failed", mark)
    assert len(failures) <= 1 and not mount.log_lines("no progress in 30 s", mark)


@pytest.mark.both_versions
@needs_old_places
def test_a_stalled_upload_has_the_volumes_old_place_probed(cluster, new_mount, folder):
    """With one volume to write to, nothing else would show that the old place is frozen."""
    cluster.ask_master("/vol/grow?count=1&collection=single")
    cluster.filer.mkdir(folder)
    mount = new_mount("--collection", "single", "--root", folder, "--log-level", "debug")
    (mount / "before").write_bytes(noise(MIB))
    source = move_one_copy(cluster, cluster.filer.chunks(f"{folder}/before")[0].volume_id)
    source.freeze()
    with ThreadPoolExecutor() as pool:
        try:
            written = pool.submit(
                wait_until, lambda: (mount / "after").write_bytes(noise(MIB))
                and mount.log_lines("upload of .* failed"), "an upload through the other holder")
            mount.wait_for_log("upload of .* failed")
        finally:
            source.recover()
        written.result()
    assert mount.log_lines(f"volume server {source.address} does not answer")
    assert not mount.log_lines("no progress in 30 s")


def test_a_read_waits_for_the_only_copy_to_be_mounted_again(cluster, new_mount, folder, lone_chunk):
    data = noise(2 * MIB)  # A small file, or one with no block sums, would be fetched whole.
    chunk = lone_chunk(cluster.volume, data)
    cluster.filer.create(f"{folder}/file", [chunk])
    mount = new_mount()
    assert read_direct(mount / f"{folder}/file", 4096, 4096) == data[4096:8192]
    place = f"-node {cluster.volume.address} -volumeId {chunk.volume_id}"
    cluster.shell(f"volume.unmount {place}")
    with subprocess.Popen(["cat", mount / f"{folder}/file"], stdout=subprocess.PIPE) as cat:
        try:
            mount.wait_for(lambda: cat.poll() is not None or mount.log_lines("waiting up to"),
                           "the read to wait")
        finally:
            cluster.shell(f"volume.mount {place}")
        assert_same(cat.communicate()[0], data)


@pytest.fixture
def small_disk(cluster):
    """Adds a server of the disk type "tiny". Call the result to give it room."""
    if os.geteuid() != 0:
        pytest.skip("mounting a small disk needs root")
    server = cluster.new_volume_server("-disk=tiny")
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tiny", server.data_dir], check=True)
    server.start()
    yield lambda: subprocess.run(["mount", "-o", "remount,size=64m", server.data_dir], check=True)
    server.kill()
    cluster.volume_servers.remove(server)
    subprocess.run(["umount", "-l", server.data_dir], check=True)


def test_a_full_disk_gives_enospc_until_there_is_room(cluster, small_disk, new_mount, folder,
                                                      tmp_path):
    data = noise(3 * MIB)
    cluster.filer.mkdir(folder)
    tiny = ("--disk-type=tiny", "--replication=000", "--root", folder)
    hasty, patient = new_mount(*tiny, "--retry-time=2s"), new_mount(*tiny)
    with raises_errno(errno.ENOSPC):
        (hasty / "refused").write_bytes(data)

    (tmp_path / "data").write_bytes(data)
    with subprocess.Popen(["cp", tmp_path / "data", patient / "waited"]) as copy:
        patient.wait_for_log("waiting up to")
        small_disk()
    assert copy.returncode == 0
    (hasty / "refused").write_bytes(data)
    for name in ("refused", "waited"):
        assert_same(cluster.filer.get(f"{folder}/{name}"), data)
