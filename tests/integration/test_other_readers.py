"""What a mount writes, as the filer's HTTP, the S3 gateway and `weed mount` see it."""

import gzip
import hashlib
import os
import random

import pytest

from harness import WeedMount, request
from place import append, overwrite, patched
from reading import KIB, MIB, assert_same, check_file, noise, opened, prose
from writing import KEEP_SIZE, PUNCH_HOLE, fallocate, vacuum_collection


def punch(path, offset, length):
    with opened(path, os.O_WRONLY) as descriptor:
        fallocate(descriptor, PUNCH_HOLE | KEEP_SIZE, offset, length)


def write_all_shapes(folder):
    for name, data in (("empty", b""), ("tiny", b"x"), ("text.txt", prose(MIB)),
                       ("zeros", bytes(MIB)), ("large", noise(9 * MIB + 1))):
        (folder / name).write_bytes(data)
    for name in ("cut", "grown", "regrown", "punched", "overwritten", "renamed.old", "linked"):
        (folder / name).write_bytes(noise(300 * KIB, name))
    os.truncate(folder / "cut", 100_001)
    os.truncate(folder / "grown", MIB)
    os.truncate(folder / "regrown", 1000)
    os.truncate(folder / "regrown", 200 * KIB)
    punch(folder / "punched", 5000, 100_000)
    os.rename(folder / "renamed.old", folder / "renamed")
    os.link(folder / "linked", folder / "link")
    append(folder / "link", b"through the other name")
    for name in ("sparse", "only a hole"):
        (folder / name).touch()
    overwrite(folder / "sparse", 5 * MIB, b"far")
    overwrite(folder / "sparse", 1000, b"near")
    os.truncate(folder / "only a hole", 100 * KIB)
    chooser = random.Random(1)
    for number in range(40):
        overwrite(folder / "overwritten", chooser.randrange(300 * KIB), noise(9000, number))
        append(folder / "appended", b"line %d\n" % number)


def test_every_reader_sees_the_same_bytes(cluster, mount, bucket, tmp_path):
    local = tmp_path / "local"
    local.mkdir()
    write_all_shapes(local)
    write_all_shapes(mount / f"/buckets/{bucket}")
    for vacuumed in (False, True):
        if vacuumed:
            vacuum_collection(cluster, bucket)
        with WeedMount(cluster, tmp_path / f"weed-{vacuumed}") as theirs:
            for file in local.iterdir():
                expected, path = file.read_bytes(), f"/buckets/{bucket}/{file.name}"
                key = f"/{bucket}/{file.name.replace(' ', '%20')}"
                assert_same(cluster.filer.get(path), expected, f"{file.name} by the filer")
                assert_same(request("GET", cluster.s3_address, key).body, expected,
                            f"{file.name} by S3")
                assert_same((theirs / path).read_bytes(), expected, f"{file.name} by weed mount")
                if len(expected) > 2000:
                    part = request("GET", cluster.s3_address, key,
                                   headers={"Range": "bytes=900-1999"}).body
                    assert_same(part, expected[900:2000], f"a range of {file.name} by S3")


@pytest.mark.parametrize("origin", ["S3", "filer", "mount"])
def test_the_etag_changes_with_the_content_and_only_with_it(cluster, mount, bucket, origin):
    name = f"/buckets/{bucket}/key"
    path = mount / name
    {"S3": lambda data: request("PUT", cluster.s3_address, f"/{bucket}/key", data),
     "filer": lambda data: cluster.filer.put(name, data),
     "mount": path.write_bytes}[origin](noise(5000))

    def etag():
        return request("HEAD", cluster.s3_address, f"/{bucket}/key").headers["ETag"]

    seen = [etag()]
    path.chmod(0o600)
    os.setxattr(path, "user.note", b"1")
    assert etag() == seen[0]
    for change in (lambda: overwrite(path, 10, b"same size"), lambda: append(path, b"more"),
                   lambda: os.truncate(path, 4000), lambda: os.truncate(path, 6000),
                   lambda: os.truncate(path, 7000), lambda: punch(path, 100, 100),
                   lambda: path.write_bytes(noise(7000, 1)),
                   lambda: path.write_bytes(noise(7000, 2)), lambda: os.truncate(path, 0)):
        change()
        assert etag() not in seen
        seen.append(etag())


@pytest.mark.parametrize("change, kept", [
    (lambda path: path.write_bytes(b"plain"), False), (lambda path: append(path, b"plain"), False),
    (lambda path: path.chmod(0o600), True)], ids=["rewrite", "append", "chmod"])
def test_an_objects_encoding_goes_with_its_bytes(cluster, mount, bucket, change, kept):
    request("PUT", cluster.s3_address, f"/{bucket}/key", gzip.compress(prose(5000)),
            {"Content-Encoding": "gzip", "Cache-Control": "no-store"})
    change(mount / f"/buckets/{bucket}/key")
    headers = request("HEAD", cluster.s3_address, f"/{bucket}/key").headers
    assert (headers["Content-Encoding"] == "gzip", headers["Cache-Control"]) == (kept, "no-store")


def test_an_etag_that_looks_like_an_md5_is_the_files(cluster, mount, bucket):
    path, data = mount / f"/buckets/{bucket}/key", noise(9 * MIB)

    def etag():
        return request("HEAD", cluster.s3_address, f"/{bucket}/key").headers["ETag"].strip('"')

    path.write_bytes(data)
    whole = etag()
    overwrite(path, 4 * MIB, noise(4 * MIB, "other"))
    assert whole.endswith("-3") and etag().endswith("-3") and etag() != whole
    os.truncate(path, 4 * MIB)
    assert etag() == hashlib.md5(data[:4 * MIB]).hexdigest()

    path.write_bytes(data)
    punch(path, 0, 8 * MIB)
    assert "-" in etag()


def test_the_filers_etag_changes_with_the_content(place):
    place.put("file", noise(5000))
    path, seen = place.mount() / "file", set()
    for change in (lambda: None, lambda: overwrite(path, 10, b"same size"),
                   lambda: append(path, b"more"), lambda: os.truncate(path, 4000)):
        change()
        seen.add(request("HEAD", place.filer.address, place.path("file")).headers["ETag"])
    assert len(seen) == 4


def test_an_objects_own_metadata_survives_a_write(cluster, mount, bucket):
    headers = {"Content-Type": "text/x-mine", "X-Amz-Meta-Owner": "someone"}
    request("PUT", cluster.s3_address, f"/{bucket}/key", b"old", headers)
    append(mount / f"/buckets/{bucket}/key", b" and new")
    reply = request("GET", cluster.s3_address, f"/{bucket}/key")
    assert reply.body == b"old and new"
    assert {name: reply.headers[name] for name in headers} == headers
    assert not [name for name in reply.headers if "vfs" in name.lower()]


def stored_bytes(cluster, chunk, length):
    with cluster.volume.dat_path(chunk.volume_id).open("rb") as dat:
        dat.seek(cluster.volume.payload_offset(chunk))
        return dat.read(length)


@pytest.mark.parametrize("data", [prose(5 * MIB), bytes(100 * KIB)], ids=["text", "zeros"])
def test_nothing_is_compressed(place, data):
    (place.mount() / "file.txt").write_bytes(data)
    chunks = place.chunks("file.txt")
    assert not any(chunk.is_compressed or chunk.cipher_key for chunk in chunks)
    assert_same(b"".join(stored_bytes(place.cluster, chunk, chunk.size) for chunk in chunks), data)


def test_everything_is_encrypted_when_the_filer_asks(encrypting, new_mount, folder):
    data, path = prose(5 * MIB), f"{folder}/file"
    mount = new_mount(encrypting, "--root", folder)
    (mount / "file").write_bytes(data)
    overwrite(mount / "file", 100, data[:1000])
    os.truncate(mount / "file", 5 * MIB - 1)
    chunks = encrypting.filer.chunks(path)
    assert len({chunk.cipher_key for chunk in chunks} - {b""}) == len(chunks) == 3
    for chunk in chunks:
        assert b"this is line" not in stored_bytes(encrypting, chunk, chunk.size)
    expected = patched(data, 100, data[:1000])[:-1]
    assert_same(encrypting.filer.get(path), expected)
    check_file(new_mount(encrypting) / path, expected)
