"""Every arrangement of chunks that an entry can hold reads as the right bytes."""

import gzip
import random
from dataclasses import replace

import pytest

from harness import read_direct, request
from reading import KIB, MIB, assert_same, check_file, noise, prose, store
from versions import needs_server_gzip


@pytest.fixture
def filer(cluster):
    return cluster.filer


@pytest.fixture
def check(filer, mount, folder):
    """Stores an entry, and checks that the mount shows `expected`."""
    def store_and_check(chunks, expected, **fields):
        filer.create(f"{folder}/file", chunks, **fields)
        check_file(mount / f"{folder}/file", expected)

    return store_and_check


@pytest.mark.parametrize("order", [1, -1], ids=["oldest first", "newest first"])
def test_the_newest_chunk_wins_an_overlap(filer, check, order):
    old, middle, new = noise(300_000, 1), noise(100_000, 2), noise(150_000, 3)
    chunks = [filer.upload(old), filer.upload(middle, 50_000), filer.upload(new, 120_000)]
    check(chunks[::order], old[:50_000] + middle[:70_000] + new + old[270_000:])


@pytest.mark.parametrize("encoding", [{}, {"compress": True}, {"encrypt": True}], ids=str)
def test_a_chunk_shorter_than_its_needle_is_clipped(filer, check, encoding):
    data = prose(200_000)
    clipped = replace(filer.upload(data, **encoding), size=70_001)
    check([clipped, filer.upload(b"end", 150_000)], data[:70_001] + bytes(79_999) + b"end")


def test_a_large_needle_is_clipped(filer, check):
    data = noise(6 * MIB)
    check([replace(filer.upload(data), size=3 * MIB + 1)], data[:3 * MIB + 1])


def test_holes_are_zeros(filer, check):
    first, second = noise(5000, 1), noise(5000, 2)
    check([filer.upload(first, 1000), filer.upload(second, 3 * MIB)],
          (bytes(1000) + first).ljust(3 * MIB, b"\0") + second.ljust(2 * MIB, b"\0"),
          attributes={"file_size": 5 * MIB})


def test_a_file_with_a_size_and_no_chunks_is_zeros(check):
    check([], bytes(MIB + 1), attributes={"file_size": MIB + 1})


def test_an_empty_file(check):
    check([], b"")


def test_data_beyond_a_terabyte(filer, mount, folder):
    far = (1 << 40) + 123
    filer.create(f"{folder}/file", [filer.upload(b"far away", far)])
    assert (mount / f"{folder}/file").stat().st_size == far + 8
    assert read_direct(mount / f"{folder}/file", far - 4, 100) == bytes(4) + b"far away"
    assert read_direct(mount / f"{folder}/file", (1 << 32) + 123, 8) == bytes(8)


def test_inline_content(check):
    check([], noise(9000), content=noise(9000))


@pytest.mark.parametrize("marked", [True, False], ids=["marked", "unmarked"])
@pytest.mark.parametrize("size", [3000, 5 * MIB])
def test_gzip_needles(filer, check, size, marked):
    data = prose(size)
    check([replace(filer.upload(data, compress=True), is_compressed=marked)], data)


@needs_server_gzip
def test_a_needle_that_the_volume_server_compressed_unasked(filer, check):
    data = prose(200_000)
    chunk = filer.upload(data)
    place = filer.assign()
    request("PUT", place.location.url, f"/{place.file_id}", data)
    stored = request("GET", place.location.url, f"/{place.file_id}",
                     headers={"Accept-Encoding": "gzip"})
    assert stored.headers["Content-Encoding"] == "gzip"
    check([replace(chunk, file_id=place.file_id)], data)


def test_a_gzip_file_is_not_unpacked(filer, check):
    archive = gzip.compress(prose(500_000))
    check([filer.upload(archive)], archive)


@pytest.mark.parametrize("compress", [False, True], ids=["plain", "gzip inside"])
def test_encrypted_chunks(filer, mount, folder, compress):
    data = prose(5 * MIB + 17)
    store(filer, f"{folder}/file", data, 2 * MIB, encrypt=True, compress=compress)
    check_file(mount / f"{folder}/file", data)


@pytest.mark.parametrize("encoding", [{}, {"compress": True}, {"encrypt": True}], ids=str)
def test_a_needle_far_larger_than_usual(filer, check, encoding):
    data = noise(40 * MIB + 1)
    check([filer.upload(data, **encoding)], data)


def test_a_file_id_with_a_suffix(filer, check):
    place = filer.assign(3)
    request("PUT", place.location.url, f"/{place.file_id}_2", noise(7000),
            {"Content-Type": "application/octet-stream"})
    check([replace(filer.upload(bytes(7000)), file_id=f"{place.file_id}_2")], noise(7000))


@pytest.mark.parametrize("encoding", [
    {}, {"compress": True}, {"encrypt": True}, {"compress": True, "encrypt": True}], ids=str)
def test_nested_manifests(filer, check, encoding):
    data = noise(600 * KIB)
    leaves = [filer.upload(data[at:at + 100 * KIB], at) for at in range(0, len(data), 100 * KIB)]
    inner = filer.upload_manifest(leaves[:2], **encoding)
    middle = filer.upload_manifest([inner, *leaves[2:4]], **encoding)
    check([filer.upload_manifest([middle, leaves[4]], **encoding), leaves[5]], data)


def test_members_of_a_manifest_overlap_others_by_their_own_times(filer, check):
    oldest = filer.upload(b"a" * 3000)
    outside = filer.upload(b"b" * 2000, 500)
    newest = filer.upload(b"c" * 1000, 1000)
    check([filer.upload_manifest([oldest, newest]), outside],
          b"a" * 500 + b"b" * 500 + b"c" * 1000 + b"b" * 500 + b"a" * 500)


def test_a_manifest_that_the_filer_made(filer, mount, folder):
    needle = filer.upload(b"0123456789")
    filer.create(f"{folder}/file", [
        replace(needle, offset=10 * i, modified_ts_ns=i + 1) for i in range(10_050)])
    assert any(chunk.is_chunk_manifest for chunk in filer.chunks(f"{folder}/file"))
    assert_same((mount / f"{folder}/file").read_bytes(), b"0123456789" * 10_050)


@pytest.mark.parametrize("seed", range(8))
def test_random_mixtures_match_a_byte_array(filer, check, seed):
    rng = random.Random(seed)
    model = bytearray(3 * MIB)
    chunks = []
    for _ in range(30):
        data = rng.randbytes(rng.randint(1, 1 << rng.randint(8, 20)))
        offset = rng.randrange(len(model) - len(data))
        size = rng.choice([len(data), rng.randint(1, len(data))])
        chunk = filer.upload(data, offset, compress=rng.random() < .3, encrypt=rng.random() < .2)
        chunks.append(replace(chunk, size=size))
        model[offset:offset + size] = data[:size]
    rng.shuffle(chunks)
    check([filer.upload_manifest(chunks[:10]), *chunks[10:]], model,
          attributes={"file_size": len(model)})


def test_an_erasure_coded_volume(cluster, filer, mount, folder, collection):
    data = noise(5 * MIB)
    chunks = store(filer, f"{folder}/file", data, 2 * MIB, collection=collection)
    store(filer, f"{folder}/text", prose(MIB), MIB, collection=collection, compress=True)
    assert read_direct(mount / f"{folder}/file", 77, 100) == data[77:177]

    cluster.ec_encode(chunks[0].volume_id, collection)

    assert not list(cluster.volume.data_dir.glob(f"{collection}_*.dat"))
    check_file(mount / f"{folder}/file", data)
    check_file(mount / f"{folder}/text", prose(MIB))


def test_a_vacuum_under_an_open_file(cluster, filer, mount, folder, collection):
    garbage = filer.upload(noise(MIB), collection=collection)
    data = noise(24 * MIB)
    store(filer, f"{folder}/file", data, 2 * MIB, collection=collection)
    with (mount / f"{folder}/file").open("rb") as file:
        start = file.read(1000)
        cluster.delete_needle(garbage)
        cluster.vacuum(garbage.volume_id)
        assert_same(start + file.read(), data)
