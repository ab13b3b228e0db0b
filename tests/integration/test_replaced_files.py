"""A file that another client replaces. The filer gives the newcomer the old one's numbers."""

import errno
import os
import time
import uuid

import pytest

from harness import request, wait_until
from place import append, patched
from reading import MIB, noise, opened, raises_errno
from versions import both_versions, needs_weed

pytestmark = both_versions

OLD, THEIRS = noise(5000, "old"), noise(7000, "theirs")


@pytest.fixture
def folder(cluster):
    """A bucket, so that S3 reaches it."""
    return f"/buckets/b{uuid.uuid4().hex[:12]}"


def by_s3(place, name, data, headers=None):
    request("PUT", place.cluster.s3_address, place.path(name).removeprefix("/buckets"), data,
            headers)


def by_s3_copy(place, name, data):
    """The copy may bring the source's keys along, and a mount has written the source."""
    (place.mount() / "source").write_bytes(data)
    copy_by_s3(place, "source", name)


def by_http(place, name, data):
    place.put(name, data)


def by_grpc(place, name, data):
    """As `weed mount` stores a file that it has created."""
    place.filer.create(place.path(name), [place.upload(data)])


def by_mount(place, name, data):
    (place.mount() / name).write_bytes(data)


def check_write_is_refused(descriptor):
    with raises_errno(errno.ESTALE):
        try:
            os.pwrite(descriptor, b"ours", 100)
        finally:
            os.close(descriptor)


@pytest.mark.parametrize("replace", [by_http, by_s3, by_s3_copy, by_grpc])
@pytest.mark.parametrize("make", [by_mount, by_http, by_s3, by_grpc])
def test_the_newcomer_takes_no_write_of_an_open_descriptor(place, make, replace):
    make(place, "file", OLD)
    descriptor = os.open(place.deaf_mount() / "file", os.O_WRONLY)
    replace(place, "file", THEIRS)
    check_write_is_refused(descriptor)
    place.check({"file": THEIRS})


@pytest.mark.parametrize("data", [b"", THEIRS], ids=["empty", "not empty"])
def test_nor_does_one_that_replaces_a_file_before_its_first_commit(place, data):
    descriptor = os.open(place.deaf_mount() / "file", os.O_WRONLY | os.O_CREAT)
    place.put("file", data)
    check_write_is_refused(descriptor)
    place.check({"file": data})


@pytest.mark.parametrize("data", [OLD, THEIRS], ids=["the same bytes", "other bytes"])
@pytest.mark.parametrize("make", [by_mount, by_http])
def test_nor_one_that_another_mount_has_written_to_since(place, make, data):
    make(place, "file", OLD)
    descriptor = os.open(place.deaf_mount() / "file", os.O_WRONLY)
    place.put("file", data)
    append(place.mount() / "file", b"more")
    check_write_is_refused(descriptor)
    place.check({"file": data + b"more"})


def test_a_reader_never_sees_the_newcomers_bytes(place):
    old = noise(3 * MIB)
    place.put("file", old)
    mount = place.listening_mount()
    with opened(mount / "file") as descriptor:
        place.put("file", noise(4 * MIB))
        assert (mount / "file").read_bytes() == noise(4 * MIB)
        assert os.fstat(descriptor).st_size == len(old)


@pytest.mark.parametrize("make", [by_http, by_s3, by_grpc])
def test_a_reader_follows_an_uploaded_file_that_a_mount_rewrites(place, make):
    make(place, "file", OLD)
    with opened(place.listening_mount() / "file") as descriptor:
        by_mount(place, "file", THEIRS)
        wait_until(lambda: os.pread(descriptor, MIB, 0) == THEIRS, "the new bytes", 20,
                   ignoring=(OSError,))


def copy_by_http(place, source, target):
    request("POST", place.filer.address,
            f"{place.path(target)}?cp.from={place.path(source)}&overwrite=true", b"")


def copy_by_s3(place, source, target):
    by_s3(place, target, b"", {"x-amz-copy-source": place.path(source).removeprefix("/buckets")})


@pytest.mark.parametrize("copy", [copy_by_http, copy_by_s3])
@pytest.mark.parametrize("hole", [0, MIB], ids=["dense", "sparse"])
def test_a_restored_backup_takes_no_write(place, copy, hole):
    """The backup has the file's own keys. A 4.18 filer keeps whole seconds, so one must pass."""
    mount = place.deaf_mount()
    (mount / "file").write_bytes(OLD)
    os.truncate(mount / "file", len(OLD) + hole)
    copy(place, "file", "backup")
    time.sleep(1)
    for _ in range(2):
        (mount / "file").write_bytes(THEIRS)
        descriptor = os.open(mount / "file", os.O_WRONLY)
        copy(place, "backup", "file")
        check_write_is_refused(descriptor)
        assert place.filer.get(place.path("file")) == OLD + bytes(hole)


@pytest.mark.parametrize("before", [b"", OLD], ids=["empty", "overwritten"])
def test_a_flush_of_weed_mount_from_an_older_view_is_no_replacement(place, weed_mount, before):
    theirs = weed_mount / place.path("file")
    theirs.write_bytes(before)
    mount = place.deaf_mount()
    with theirs.open("r+b", buffering=0) as other:
        other.write(THEIRS)
        descriptor = os.open(mount / "file", os.O_WRONLY)
    try:
        os.pwrite(descriptor, b"ours", 100)
    finally:
        os.close(descriptor)
    assert place.filer.get(place.path("file")) == patched(THEIRS, 100, b"ours")


@needs_weed(4, 53, "the append to an inline file that this was written for")
def test_an_append_by_http_to_an_inline_file_is_no_replacement(encrypting, new_mount):
    root = f"/{uuid.uuid4().hex}"
    encrypting.filer.put(f"{root}/log", b"one ")
    with opened(new_mount(encrypting) / f"{root}/log", os.O_WRONLY | os.O_APPEND) as descriptor:
        encrypting.filer.put(f"{root}/log", b"two ", op="append")
        os.write(descriptor, b"three")
    assert encrypting.filer.get(f"{root}/log") == b"one two three"


@needs_weed(4, 21, "the filer's own inode numbers")
def test_a_rename_spares_an_open_target_that_has_the_same_inode_number(place):
    def create(data):  # At one path, in one second.
        place.filer.create(place.path("log"), [place.upload(data)], attributes={"crtime": 1000})
        return place.filer.lookup(place.path("log")).attributes.inode

    number = create(OLD)
    place.filer.rename(place.path("log"), place.path("log.1"))
    assert create(THEIRS) == number
    mount = place.mount()
    with opened(mount / "log.1") as descriptor:
        os.rename(mount / "log", mount / "log.1")
        place.vacuum()
        assert os.pread(descriptor, MIB, 0) == OLD
    place.check({"log.1": THEIRS})
