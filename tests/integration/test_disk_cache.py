"""--cache-dir on real mounts. The proxy in front of the volume server counts what is fetched."""

import dataclasses
import itertools
import os
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from harness import program, read_direct, request, wait_until
from reading import KIB, MIB, assert_same, check_file, noise, prose, store

CHUNK = 512 * KIB
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount a tmpfs")


@dataclasses.dataclass
class File:
    path: str
    data: bytes
    chunks: list

    def check(self, mount):
        assert_same((mount / self.path).read_bytes(), self.data)


@pytest.fixture
def new_file(proxied, folder):
    def make(name, size, cluster=proxied, **options):
        data = noise(size, name)
        return File(f"{folder}/{name}", data,
                    store(cluster.filer, f"{folder}/{name}", data, CHUNK, **options))

    return make


@pytest.fixture
def fetches(proxy):
    return lambda file: sum(len(proxy.gets(chunk.file_id)) for chunk in file.chunks)


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def caching(new_mount, proxied, cache):
    """Starts a daemon whose only warm cache is the one on the disk."""
    return lambda size="64M", cluster=proxied: new_mount(
        cluster, "--cache-dir", cache, "--cache-size", size)


@pytest.fixture
def small_disk(cache):
    cache.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "none", cache], check=True)
    yield cache
    if cache.is_mount():
        subprocess.run(["umount", "--lazy", cache], check=True)


def chunk_files(cache):
    return list(cache.glob("chunks-v1-*/??/*"))


def disk_usage(cache):
    return sum(path.lstat().st_blocks * 512 for path in cache.rglob("*"))


def warm(mount, *files):
    """A daemon that is stopped stores what it has read first."""
    for file in files:
        file.check(mount)
    assert mount.stop() == 0


def test_a_second_daemon_fetches_nothing(caching, new_file, fetches):
    file = new_file("file", 5 * MIB + 123)
    warm(caching(), file)
    before = fetches(file)
    assert before >= len(file.chunks)
    check_file(caching() / file.path, file.data)
    assert fetches(file) == before


def test_gzip_chunks_are_cached(caching, proxied, folder, fetches):
    data = prose(2 * MIB)
    file = File(f"{folder}/text", data,
                store(proxied.filer, f"{folder}/text", data, CHUNK, compress=True))
    warm(caching(), file)
    before = fetches(file)
    check_file(caching() / file.path, data)
    assert fetches(file) == before


def test_a_random_miss_fetches_only_its_block(caching, new_file, proxy):
    file = new_file("file", 2 * CHUNK, sums=True)
    at = CHUNK + 8192
    assert read_direct(caching() / file.path, at, 4096) == file.data[at:at + 4096]
    assert [get.range for get in proxy.gets(file.chunks[1].file_id)] == ["bytes=0-16383"]


def test_a_random_hit_reads_little_of_the_disk(caching, new_file, fetches):
    def bytes_read():
        with open(f"/proc/{mount.pid}/io") as counters:
            return int(counters.readline().removeprefix("rchar:"))

    file = new_file("file", 2 * CHUNK)
    warm(caching(), file)
    mount = caching()
    read_direct(mount / file.path, 8192, 4096)  # The first read also loads OpenSSL's settings.
    at, fetched, before = CHUNK + 8192, fetches(file), bytes_read()
    assert read_direct(mount / file.path, at, 4096) == file.data[at:at + 4096]
    assert 4096 < bytes_read() - before < 16 * KIB
    assert fetches(file) == fetched


def test_damage_never_reaches_the_reader_and_is_repaired(caching, new_file, fetches, cache):
    file = new_file("file", 4 * CHUNK)
    warm(caching(), file)
    flipped, cut, foreign, sound = chunk_files(cache)
    with flipped.open("r+b") as opened:
        opened.seek(CHUNK - 4)
        opened.write(b"flip")
    os.truncate(cut, 1000)
    shutil.copyfile(sound, foreign)
    before, mount = fetches(file), caching()
    warm(mount, file)
    assert len(mount.log_lines("is damaged")) == 1
    file.check(caching())
    assert fetches(file) == before + 3


def test_a_file_id_that_is_used_again_gives_the_new_bytes(caching, new_file, proxied):
    file = new_file("file", CHUNK)
    warm(caching(), file)
    [old] = file.chunks
    other = noise(CHUNK, "other")
    request("PUT", proxied.filer.locations(old.volume_id)[0], f"/{old.file_id}", other,
            {"Content-Type": "application/octet-stream"})
    proxied.filer.create(f"{file.path}-2",
                         [dataclasses.replace(old, modified_ts_ns=old.modified_ts_ns + 1)])
    assert_same((caching() / f"{file.path}-2").read_bytes(), other)


def test_two_clusters_with_the_very_same_chunk_list_share_nothing(caching, new_file, cluster, cache,
                                                                  new_mount):
    file = new_file("file", CHUNK)
    warm(caching(), file)
    # The other cluster has no such needle, so only the cache could supply it.
    cluster.filer.create(file.path, file.chunks)
    mount = new_mount(cluster, "--cache-dir", cache, "--retry-time", "0")
    with pytest.raises(OSError):
        (mount / file.path).read_bytes()


def test_nothing_of_an_encrypted_chunk_is_stored(caching, new_file, encrypting, cache):
    file = new_file("file", 2 * CHUNK, cluster=encrypting, encrypt=True)
    warm(caching(cluster=encrypting), file)
    assert [path.name for path in cache.rglob("*") if path.is_file()] == ["ledger"]


def test_mounts_of_two_clusters_stay_within_the_size_together(caching, new_file, cluster, cache):
    pairs = [(caching("16M"), new_file("one", 20 * MIB)),
             (caching("16M", cluster), new_file("two", 20 * MIB, cluster=cluster))]
    with ThreadPoolExecutor() as readers:
        for reading in [readers.submit(file.check, mount) for mount, file in pairs]:
            reading.result()
    assert [mount.stop() for mount, _ in pairs] == [0, 0]
    assert 12 * MIB < disk_usage(cache) <= 16 * MIB


def test_a_running_mount_finds_what_another_stored(caching, new_file, fetches):
    file, running = new_file("file", 2 * MIB), caching()
    warm(caching(), file)
    before = fetches(file)
    file.check(running)
    assert fetches(file) == before


def test_crashes_while_storing_and_evicting_do_no_harm(caching, new_file, fetches, cache):
    def read_until_killed(path):
        with suppress(OSError):
            path.read_bytes()

    large, small = new_file("large", 32 * MIB), new_file("small", 2 * MIB)
    for stored in (1, 2, 3, 5, 8, 13):
        mount, old = caching("16M"), set(chunk_files(cache))
        reader = threading.Thread(target=read_until_killed, args=[mount / large.path])
        reader.start()
        while reader.is_alive() and len(set(chunk_files(cache)) - old) < stored:
            pass
        mount.kill()
        reader.join()
        assert disk_usage(cache) <= 16 * MIB
    warm(caching("16M"), large)
    warm(caching("16M"), small)
    before = fetches(small)
    small.check(caching("16M"))
    assert fetches(small) == before
    assert 12 * MIB < disk_usage(cache) <= 16 * MIB


@needs_root
def test_a_disk_that_is_smaller_than_the_size_keeps_the_newest(small_disk, caching, new_file,
                                                               fetches):
    large, small = new_file("large", 16 * MIB), new_file("small", 2 * MIB)
    warm(caching(), large)
    assert 0 < shutil.disk_usage(small_disk).free < 2 * MIB
    warm(caching(), small)
    before = fetches(small)
    small.check(caching())
    assert fetches(small) == before


@needs_root
def test_a_disk_that_others_have_filled_fails_no_read(small_disk, caching, new_file):
    with pytest.raises(OSError):
        (small_disk / "ballast").write_bytes(bytes(9 * MIB))
    mount = caching()
    new_file("first", 2 * MIB).check(mount)
    mount.wait_for_log("not storing.*(No space|nearly full)")
    (small_disk / "ballast").unlink()
    names = itertools.count()
    wait_until(lambda: new_file(next(names), KIB).check(mount) or chunk_files(small_disk),
               "storing to resume")


@needs_root
def test_a_read_only_disk_still_gives_hits(small_disk, caching, new_file, fetches):
    cached, fresh = new_file("cached", 2 * MIB), new_file("fresh", 2 * MIB)
    warm(caching(), cached)
    subprocess.run(["mount", "-o", "remount,ro", small_disk], check=True)
    before, mount = fetches(cached), caching()
    warm(mount, cached, fresh)
    assert fetches(cached) == before
    assert len(mount.log_lines("not storing.*Read-only.*--cache-dir")) == 1


@needs_root
def test_nothing_is_written_beneath_a_disk_that_is_unmounted(small_disk, caching, new_file):
    file = new_file("file", 2 * MIB)
    warm(caching(), file)
    mount = caching()
    subprocess.run(["umount", "--lazy", small_disk], check=True)
    warm(mount, file)
    assert mount.log_lines("not there any more")
    assert not list(small_disk.iterdir())


def test_a_removed_folder_is_made_again(caching, new_file, cache):
    file, mount = new_file("file", 2 * MIB), caching()
    wait_until(lambda: shutil.rmtree(cache) or True, "the folder to go", ignoring=(OSError,))
    warm(mount, file)
    assert len(chunk_files(cache)) == len(file.chunks)


def test_the_modules_frontend_uses_it(new_module, proxied, new_file, fetches, cache):
    file = new_file("file", 2 * MIB)
    counts = []
    for _ in range(2):
        module = new_module("--cache-dir", str(cache), filer=proxied)
        assert_same(module.get("/file"), file.data)
        assert module.stop() == 0
        counts.append(fetches(file))
    assert counts[0] == counts[1] >= len(file.chunks)


@needs_root
def test_it_works_from_fstab(host, proxied, new_file, fetches, cache):
    file = new_file("file", 2 * MIB)
    (host / "/etc/fstab").write_text(f"{proxied.filer.grpc_address} /mnt/a seaweedvfs "
                                     f"_netdev,cache-dir={cache},cache-size=1G 0 0\n")
    counts = []
    for _ in range(2):
        host.run("mount", "/mnt/a")
        assert_same((host / f"/mnt/a{file.path}").read_bytes(), file.data)
        host.run("umount", "/mnt/a")
        counts.append(fetches(file))
    assert counts[0] == counts[1] >= len(file.chunks)


@pytest.mark.parametrize("flags, cure", [
    (["--cache-size=1G"], "--cache-dir="),
    (["--cache-dir=cache"], "absolute path"),
    (["--cache-dir={tmp}/cache", "--cache-size=100"], "at least 16M"),
    (["--cache-dir={tmp}/cache", "--cache-size=lots"], "--cache-size"),
    (["--cache-dir={tmp}/file/cache"], "give --cache-dir a directory"),
    (["--cache-dir={tmp}/mount/cache"], "inside the mount"),
])
def test_a_bad_value_names_its_cure(cluster, tmp_path, flags, cure):
    (tmp_path / "mount").mkdir()
    (tmp_path / "file").touch()
    result = subprocess.run(
        [program("sw-rdma-kd"), "--filer", cluster.filer.grpc_address, "--mount",
         tmp_path / "mount", *(flag.format(tmp=tmp_path) for flag in flags)],
        capture_output=True, text=True, timeout=60, check=False)
    assert result.returncode == 2
    assert cure in result.stderr


def test_a_size_of_zero_turns_it_off(caching, new_file, cache):
    warm(caching("0"), new_file("file", KIB))
    assert not cache.exists()
