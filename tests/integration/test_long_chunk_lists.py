"""Files of very many chunks: where their manifests go, and what a small change to one costs."""

import os
import random
from dataclasses import replace

import pytest

from harness import Chunk, Ctl, request, wait_until
from harness.filer_proxy import Refusal
from place import append, overwrite
from reading import KIB, MIB, assert_same, noise, opened
from writing import expires, needle_exists

pytestmark = pytest.mark.both_versions

# Enough for every version's filer to fold them into manifests.
MANY = 10_050


def add_ttl_rule(place, prefix):
    collection = place.folder[-8:]
    place.cluster.add_rule(place.path(prefix), f"-ttl=1d -collection={collection}",
                           lambda answer: answer.collection == collection)


def scatter(path):
    """Writes MANY chunks that are too far apart to be merged, and returns the file's bytes."""
    with opened(path, os.O_WRONLY | os.O_CREAT) as descriptor:
        for number in range(MANY):
            os.pwrite(descriptor, b"%05d" % number, number * 100)
    return b"".join((b"%05d" % number).ljust(100, b"\0") for number in range(MANY))[:-95]


def test_needles_expire_only_if_their_file_does(place):
    mount = place.mount()
    (mount / "expiring").mkdir()
    (mount / "expiring/older").write_bytes(noise(MIB))
    (mount / "expiring/long").touch()
    (mount / "moved").write_bytes(b"kept")
    add_ttl_rule(place, "expiring/")
    (mount / "moved").rename(mount / "expiring/moved")

    append(mount / "expiring/moved", b" for ever")
    os.truncate(mount / "expiring/older", MIB - 1)
    long = scatter(mount / "expiring/long")
    (mount / "expiring/newer").write_bytes(b"not for long")

    assert any(chunk.is_chunk_manifest for chunk in place.chunks("expiring/long"))
    for name in ("moved", "older", "long", "newer"):
        has_ttl = place.filer.lookup(place.path(f"expiring/{name}")).attributes.ttl_sec != 0
        assert has_ttl == (name == "newer")
        chunks = place.chunks(f"expiring/{name}")
        assert {expires(place.cluster, chunk) for chunk in chunks} == {has_ttl}, name
    assert_same(place.filer.get(place.path("expiring/long")), long)


def test_manifests_are_stored_as_the_data_is(place):
    mount = place.mount()
    expected = scatter(mount / "file")
    chunks = place.chunks("file")
    assert any(chunk.is_chunk_manifest for chunk in chunks)
    for volume in {chunk.volume_id for chunk in chunks}:
        assert place.cluster.volume.dat_path(volume).name.startswith(place.collection)
    place.check({"file": expected})
    assert_same((place.mount() / "file").read_bytes(), expected)
    (mount / "file").unlink()
    wait_until(lambda: not any(needle_exists(place.cluster, chunk) for chunk in chunks),
               "the filer to free the manifests")


@pytest.mark.parametrize("others", [0, 300], ids=["short list", "long list"])
def test_chunks_that_one_commit_adds_and_covers_are_freed(cluster, new_mount, folder, filer_proxies,
                                                          others):
    proxy = filer_proxies(cluster)
    mount = new_mount(proxy.address, "--root", folder, "--chunk-size=64K")
    with opened(mount / "file", os.O_WRONLY | os.O_CREAT) as descriptor:
        os.write(descriptor, noise((1 + others) * 64 * KIB))
        os.pwrite(descriptor, noise(64 * KIB, "new"), 0)
    sent = [Chunk(chunk.file_id, chunk.offset, chunk.size, chunk.modified_ts_ns)
            for update in proxy.requests("UpdateEntry") for chunk in update.entry.chunks
            if chunk.offset == 0 and not chunk.is_chunk_manifest]
    covered = min(sent, key=lambda chunk: chunk.modified_ts_ns)
    wait_until(lambda: not needle_exists(cluster, covered), "the filer to free it")


def test_a_list_is_folded_early_only_where_seaweedfs_can_copy_it(cluster, bucket, new_mount):
    data = noise(300 * 64 * KIB)
    mount = new_mount(cluster, "--root", f"/buckets/{bucket}", "--chunk-size=64K")
    (mount / "file").write_bytes(data)
    request("PUT", cluster.s3_address, f"/{bucket}/copy",
            headers={"x-amz-copy-source": f"/{bucket}/file"})
    assert_same((mount / "copy").read_bytes(), data)


@pytest.mark.parametrize("extend", [lambda descriptor: os.ftruncate(descriptor, 8000),
                                    lambda descriptor: os.pwrite(descriptor, b"\0", 7999)],
                         ids=["truncate", "write"])
def test_what_another_client_has_cut_off_inside_a_manifest_stays_away(place, extend):
    data = noise(8000)
    members = [place.upload(data[at:at + 1000], at) for at in range(0, len(data), 1000)]
    manifest = place.filer.upload_manifest(members)
    place.filer.create(place.path("file"), [replace(manifest, size=2500)])  # as `weed mount` does
    with opened(place.mount() / "file", os.O_RDWR) as descriptor:
        extend(descriptor)
        assert_same(os.pread(descriptor, 9000, 0), data[:2500] + bytes(5500))
    place.check({"file": data[:2500] + bytes(5500)})


def test_a_commit_that_is_repeated_stores_its_manifests_once(place):
    proxy = place.proxy()
    mount = place.mount(via=proxy)

    def refuse(*_):
        raise Refusal()

    for _ in range(3):
        proxy.intercept("UpdateEntry", refuse, "file")
    scatter(mount / "file")
    sent = [frozenset(chunk.file_id for chunk in update.entry.chunks)
            for update in proxy.requests("UpdateEntry") if update.entry.name == "file"]
    assert len(sent) >= 4 and len(set(sent[:4])) == 1


def test_optimizing_a_file_with_manifests_keeps_its_etag(cluster, bucket, new_mount):
    filer, data = cluster.filer, noise(6 * 20 * KIB)
    chunks = [filer.upload(data[at:at + 20 * KIB], at) for at in range(0, len(data), 20 * KIB)]
    filer.create(f"/buckets/{bucket}/file", [filer.upload_manifest(chunks[:4]), *chunks[4:]])

    def etag():
        return request("HEAD", cluster.s3_address, f"/{bucket}/file").headers["ETag"]

    before, mount = etag(), new_mount(cluster, "--root", f"/buckets/{bucket}")
    assert "in 6 chunks" in Ctl(mount).text("optimize", mount.path)
    assert etag() == before
    assert_same(filer.get(f"/buckets/{bucket}/file"), data)
    wait_until(lambda: not any(needle_exists(cluster, chunk) for chunk in chunks),
               "the filer to free the old needles")


def test_small_changes_neither_fetch_manifests_again_nor_replace_them(proxied, proxy, new_mount,
                                                                      folder):
    filer, needle = proxied.filer, proxied.filer.upload(b"0123456789")
    members = [replace(needle, offset=number * MIB, modified_ts_ns=number + 1)
               for number in range(100)]
    manifests = [filer.upload_manifest(members[at:at + 10]) for at in range(0, 100, 10)]
    filer.create(f"{folder}/file", manifests, attributes={"file_size": 100 * MIB})
    mount = new_mount(proxied, "--root", folder)
    for line in range(40):
        append(mount / "file", b"%d\n" % line)
    overwrite(mount / "file", 3, b"x")
    listed = filer.chunks(f"{folder}/file")
    assert {chunk.file_id for chunk in listed} > {chunk.file_id for chunk in manifests}
    assert len(listed) <= len(manifests) + 17

    def fetches():
        return sum(len(proxy.gets(manifest.file_id)) for manifest in manifests)

    before = fetches()
    for _ in range(3):
        with opened(mount / "file") as descriptor:
            assert os.pread(descriptor, 10, 7 * MIB + 100) == bytes(10)
    assert fetches() == before > 0
    with opened(mount / "file") as descriptor:
        assert os.pread(descriptor, 10, 0) == b"012x456789"
        assert os.pread(descriptor, 999, 100 * MIB) == b"".join(b"%d\n" % n for n in range(40))


def test_scattered_overwrites_store_at_most_eight_times_their_size(place):
    place.collection = place.folder[-8:]
    mount, rng, model = place.mount(), random.Random(1), bytearray(noise(16 * MIB))
    (mount / "file").write_bytes(model)

    def stored():
        volumes = place.cluster.volume.data_dir.glob(f"{place.collection}_*.dat")
        return sum(volume.stat().st_size for volume in volumes)

    before = stored()
    with opened(mount / "file", os.O_WRONLY) as descriptor:
        for _ in range(100):
            for _ in range(20):
                at, block = rng.randrange(4096) * 4 * KIB, rng.randbytes(4 * KIB)
                model[at:at + len(block)] = block
                os.pwrite(descriptor, block, at)
            os.fsync(descriptor)
    assert stored() - before <= 8 * 2000 * 4 * KIB
    place.check({"file": bytes(model)})
