"""Data that is made to cost time or memory gets EIO and a log line, and costs little of either."""

import errno
import gzip
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace

import pytest

from harness import read_direct, request
from harness.proxy import Fault
from reading import KIB, MIB, noise, raises_errno, store

pytestmark = pytest.mark.time_limit(120)

GIB = 1 << 30
BUDGET = 64 * MIB
LARGEST_MANIFEST = 64 * MIB
# The processor's time, unlike the clock's, does not grow on a loaded machine.
CPU_SECONDS = 10
NAMES = "abcde"


@pytest.fixture
def capped(proxied, new_mount, folder):
    """A mount of `folder`, which must stay within `allowance` and still serve at the end."""
    proxied.filer.put(f"{folder}/good", b"fine")
    mount = new_mount(proxied, "--root", folder, "--memory-budget", str(BUDGET),
                      "--retry-time", "300ms")
    mount.allowance = BUDGET
    idle = mount.peak_memory()
    yield mount
    assert (mount / "good").read_bytes() == b"fine"
    assert mount.peak_memory() - idle < mount.allowance
    assert mount.cpu_seconds() < CPU_SECONDS


@pytest.fixture
def filer(proxied):
    return proxied.filer


@pytest.fixture
def plant(filer, proxy, folder):
    """Makes a file of one manifest, which lists `members(that manifest)`.

    The filer reads a new entry's manifests, with no limits of its own, so it gets a harmless one.
    """
    def create(name, members):
        manifest = nest(filer, filer.upload(bytes(4096)), 1)
        filer.create(f"{folder}/{name}", [manifest])
        request("PUT", proxy.server.address, f"/{manifest.file_id}",
                listing(filer, *members(manifest)), {"Content-Type": "application/octet-stream"})
        return manifest
    return create


def check_refused(mount, cause, name="file"):
    with raises_errno(errno.EIO):
        read_direct(mount / name, 0, 4096)
    assert mount.log_lines(f"(warning|error): .*{cause}")


def check_all_refused(mount, cause):
    with ThreadPoolExecutor(len(NAMES)) as threads:
        list(threads.map(lambda name: check_refused(mount, cause, name), NAMES))


def listing(filer, *members):
    """A manifest's bytes. Two of them joined are a manifest too."""
    return filer.rpc.schema.message(
        "FileChunkManifest", chunks=[asdict(member) for member in members]).SerializeToString()


def upload_bomb(filer, piece, times, **fields):
    """A needle that inflates to `piece * times`. It is encrypted, so that weed does not try."""
    needle = filer.upload(gzip.compress(piece) * times, encrypt=True)
    return replace(needle, is_compressed=True, **fields)


def nest(filer, chunk, depth, width=1):
    for _ in range(depth):
        chunk = filer.upload_manifest([chunk] * width)
    return chunk


def test_manifests_nested_too_deep(capped, filer, folder):
    deepest = nest(filer, filer.upload(b"leaf"), 8)
    filer.create(f"{folder}/deepest", [deepest])
    filer.create(f"{folder}/file", [nest(filer, deepest, 1)])
    assert (capped / "deepest").read_bytes() == b"leaf"
    check_refused(capped, "nested over 8 deep")


def test_a_loop_of_manifests(capped, filer, plant):
    outer = plant("file", lambda itself: [nest(filer, itself, 2, width=100)])
    check_refused(capped, f"manifest {outer.file_id} loops")


def test_a_manifest_that_is_listed_many_times_is_read_once(capped, filer, proxy, plant):
    inner = nest(filer, filer.upload(b"leaf"), 1)
    plant("file", lambda _: [nest(filer, inner, 6, width=100)])
    assert read_direct(capped / "file", 0, 4) == b"leaf"
    assert len(proxy.gets(inner.file_id)) == 1


def test_more_chunks_than_the_budget_has_room_for(capped, filer, plant):
    members = listing(filer, filer.upload(b"leaf")) * 10_000
    plant("file", lambda _: [
        upload_bomb(filer, members, 1, is_chunk_manifest=True) for _ in range(100)])
    check_refused(capped, "take over 32 MiB to list; raise --memory-budget")


@pytest.mark.parametrize("member, mebibytes, cause", [
    (b"\x0a\x02\x3a\x00", 63, "lists over 100000 chunks"),
    (b"\x0a\x00", 63, "not a file id"),
    (b"\x78\x00", 63, "lists over 100000"),
    (b"\x0a\x02\x3a\x00", 4096, "over 64 MiB"),
], ids=["tiny members", "empty members", "unknown fields", "4 GiB"])
def test_a_manifest_that_is_a_gzip_bomb(capped, filer, plant, member, mebibytes, cause):
    bomb = upload_bomb(filer, member * (MIB // len(member)), mebibytes, is_chunk_manifest=True)
    plant("file", lambda _: [bomb])
    capped.allowance += LARGEST_MANIFEST
    check_refused(capped, cause)


def test_large_manifests_take_turns(capped, filer, plant):
    for name in NAMES:
        plant(name, lambda _: [upload_bomb(filer, bytes(MIB), 65, is_chunk_manifest=True)])
    capped.allowance += LARGEST_MANIFEST
    check_all_refused(capped, "over 64 MiB")


def test_a_gzip_bomb_is_inflated_only_as_far_as_its_chunk_goes(capped, filer, folder):
    filer.create(f"{folder}/file", [upload_bomb(filer, b"x" * MIB, 4096, size=5000)])
    assert (capped / "file").read_bytes() == b"x" * 5000


def test_a_gzip_bomb_whose_chunk_is_as_large(capped, filer, folder):
    filer.create(f"{folder}/file", [upload_bomb(filer, b"x" * MIB, 4096, size=4 * GIB)])
    check_refused(capped, "over the limit of 512 MiB")


def test_large_gzip_chunks_take_turns(capped, filer, folder):
    for name in NAMES:
        filer.create(f"{folder}/{name}", [upload_bomb(filer, b"x" * MIB, 99, size=100 * MIB)])
    capped.allowance += 100 * MIB
    check_all_refused(capped, "short body")


ABSURD_RANGES = [(-1, 10, "a chunk claims"), (0, 1 << 62, "short body")]
# The filer drops these from an entry, as covering nothing.
WRAPPING_RANGES = [(offset, size, "a chunk claims") for offset, size in [
    (-1 << 63, 10), ((1 << 63) - 5, 10), (1, (1 << 64) - 1)]]


@pytest.mark.parametrize("offset, size, cause", ABSURD_RANGES)
def test_an_absurd_chunk_in_an_entry(capped, filer, folder, offset, size, cause):
    chunk = replace(filer.upload(b"leaf"), offset=offset, size=size)
    filer.create(f"{folder}/file", [chunk], attributes={"file_size": 4096})
    check_refused(capped, cause)


@pytest.mark.parametrize("offset, size, cause", ABSURD_RANGES + WRAPPING_RANGES)
def test_an_absurd_chunk_in_a_manifest(capped, filer, plant, offset, size, cause):
    plant("file", lambda _: [replace(filer.upload(b"leaf"), offset=offset, size=size)])
    check_refused(capped, cause)


def test_a_chunk_at_the_end_of_the_largest_file(capped, filer, folder):
    end = (1 << 63) - 1
    filer.create(f"{folder}/file", [filer.upload(noise(8191), end - 8191)])
    assert (capped / "file").stat().st_size == end
    assert read_direct(capped / "file", end - 8191, 4096) == noise(8191)[:4096]
    assert read_direct(capped / "file", 1 << 62, 4096) == bytes(4096)


@pytest.mark.parametrize("fault", [Fault.LONG_BODY, Fault.LONG_CHUNKED_BODY, Fault.ENDLESS_BODY],
                         ids=lambda fault: fault.name)
@pytest.mark.parametrize("asked", ["a range", "a needle", "a gzip needle", "a manifest"])
def test_a_reply_longer_than_was_asked_for(capped, filer, proxy, folder, asked, fault):
    size = 4 * MIB if asked == "a range" else 8 * KIB
    (chunk,) = store(filer, f"{folder}/plain", bytes(size), size, compress="gzip" in asked)
    if asked == "a manifest":
        chunk = nest(filer, chunk, 1)
        capped.allowance += LARGEST_MANIFEST
    filer.create(f"{folder}/file", [chunk])
    proxy.inject(chunk.file_id, fault)
    with raises_errno(errno.EIO):
        read_direct(capped / "file", size // 2 if asked == "a range" else 0, 4096)
    assert capped.log_lines(f"(warning|error): .*{chunk.file_id}")
