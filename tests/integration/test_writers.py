"""What SeaweedFS's own writers store reads back the same: filer HTTP, S3 and `weed mount`."""

import base64
import errno
import hashlib
import os
import random
import re
import stat

import pytest

from harness import request
from reading import KIB, MIB, check_file, noise, opened, prose, raises_errno

CUSTOMER_KEY = noise(32)
SSE_HEADERS = {
    "SSE-S3": {"x-amz-server-side-encryption": "AES256"},
    "SSE-C": {
        "x-amz-server-side-encryption-customer-algorithm": "AES256",
        "x-amz-server-side-encryption-customer-key": base64.b64encode(CUSTOMER_KEY).decode(),
        "x-amz-server-side-encryption-customer-key-MD5":
            base64.b64encode(hashlib.md5(CUSTOMER_KEY).digest()).decode(),
    },
}


@pytest.mark.parametrize("size", [0, 1, 4095, 4097, MIB, 4 * MIB - 1, 4 * MIB + 1, 21 * MIB])
def test_filer_uploads(cluster, mount, folder, size):
    cluster.filer.put(f"{folder}/file", noise(size))
    check_file(mount / f"{folder}/file", noise(size))


def test_text_that_the_filer_compresses(cluster, mount, folder):
    data = prose(9 * MIB)
    cluster.filer.put(f"{folder}/text.txt", data)
    assert all(chunk.is_compressed for chunk in cluster.filer.chunks(f"{folder}/text.txt"))
    check_file(mount / f"{folder}/text.txt", data)


def test_filer_appends(cluster, mount, folder):
    parts = [noise(70_000, seed) for seed in range(5)]
    for part in parts:
        cluster.filer.put(f"{folder}/file", part, op="append")
    check_file(mount / f"{folder}/file", b"".join(parts))


def test_a_filer_that_encrypts(encrypting, new_mount, folder):
    mount = new_mount(encrypting)
    for name, data in {"noise": noise(5 * MIB), "text.txt": prose(5 * MIB)}.items():
        encrypting.filer.put(f"{folder}/{name}", data)
        assert all(chunk.cipher_key for chunk in encrypting.filer.chunks(f"{folder}/{name}"))
        check_file(mount / f"{folder}/{name}", data)


def test_a_filer_that_keeps_small_files_inline(encrypting, new_mount, folder):
    encrypting.filer.put(f"{folder}/file", noise(200))
    assert encrypting.filer.lookup(f"{folder}/file").content
    check_file(new_mount(encrypting) / f"{folder}/file", noise(200))


@pytest.mark.parametrize("data", [b"", b"tiny", prose(MIB), noise(17 * MIB)], ids=len)
def test_s3_objects(cluster, mount, bucket, data):
    request("PUT", cluster.s3_address, f"/{bucket}/deep/er/key", data)
    check_file(mount / f"/buckets/{bucket}/deep/er/key", data)


def test_an_s3_multipart_upload(cluster, mount, bucket):
    s3, key = cluster.s3_address, f"/{bucket}/key"
    upload = re.search("<UploadId>(.*)</UploadId>",
                       request("POST", s3, f"{key}?uploads").body.decode())[1]
    parts = {1: noise(5 * MIB + 3), 2: prose(6 * MIB), 3: noise(1234)}
    tags = {number: request("PUT", s3, f"{key}?partNumber={number}&uploadId={upload}",
                            parts[number]).headers["ETag"] for number in (3, 1, 2)}
    listed = "".join(f"<Part><PartNumber>{number}</PartNumber><ETag>{tags[number]}</ETag></Part>"
                     for number in parts)
    request("POST", s3, f"{key}?uploadId={upload}",
            f"<CompleteMultipartUpload>{listed}</CompleteMultipartUpload>".encode())
    check_file(mount / f"/buckets{key}", b"".join(parts.values()))


@pytest.mark.parametrize("size", [10, MIB])
@pytest.mark.parametrize("scheme", SSE_HEADERS)
def test_s3_encrypted_objects_are_refused(cluster, mount, bucket, scheme, size):
    request("PUT", cluster.s3_address, f"/{bucket}/secret", noise(size), SSE_HEADERS[scheme])
    mark = mount.log_mark()
    path = mount / f"/buckets/{bucket}/secret"

    assert path.stat().st_size == size
    with raises_errno(errno.EACCES):
        path.read_bytes()
    assert mount.log_lines(r"(warning|error): .*S3", mark)


@pytest.fixture
def written(weed_mount, folder):
    """The test's folder as `weed mount` shows it.

    Change no attributes just after a close. The kernel releases the handle some time later, and
    `weed mount` can lose a change that it gets in between.
    """
    (weed_mount / folder).mkdir()
    return weed_mount / folder


def test_weed_mount_sequential_writes(mount, written, folder):
    data = noise(5 * MIB) + bytes(4 * MIB) + prose(3 * MIB)
    (written / "file").write_bytes(data)
    check_file(mount / f"{folder}/file", data)


@pytest.mark.parametrize("seed", range(3))
def test_weed_mount_random_writes(mount, written, folder, seed):
    rng = random.Random(seed)
    model = bytearray()
    (written / "file").touch()
    for _ in range(25):
        offset, data = rng.randrange(5 * MIB), rng.randbytes(rng.randint(1, 600 * KIB))
        with opened(written / "file", os.O_WRONLY) as descriptor:
            os.pwrite(descriptor, data, offset)
        model = model.ljust(offset, b"\0")
        model[offset:offset + len(data)] = data
    check_file(mount / f"{folder}/file", model)


def test_weed_mount_truncates_and_extends(cluster, mount, written, folder):
    with open(written / "file", "wb") as file:
        file.write(noise(MIB))
        file.flush()
        os.fsync(file)
        file.truncate(300_001)
        file.truncate(2 * MIB)
    assert [chunk.size for chunk in cluster.filer.chunks(f"{folder}/file")] == [300_001]
    check_file(mount / f"{folder}/file", noise(MIB)[:300_001].ljust(2 * MIB, b"\0"))


def test_weed_mount_hard_links(mount, written, folder):
    (written / "first").write_bytes(noise(100_000))
    (written / "below").mkdir()
    os.link(written / "first", written / "below/second")

    first, second = mount / f"{folder}/first", mount / f"{folder}/below/second"
    assert first.samefile(second)
    assert first.stat().st_nlink == second.stat().st_nlink == 2
    check_file(first, noise(100_000))
    check_file(second, noise(100_000))


def test_weed_mount_special_files(mount, written, folder):
    os.mkfifo(written / "fifo", 0o640)
    os.mknod(written / "socket", stat.S_IFSOCK | 0o600)
    os.symlink("../some where", written / "link")
    os.mknod(written / "program")  # With a handle open, it can store a wrong xattr too.
    (written / "program").chmod(0o6751)
    (written / "shared").mkdir()
    (written / "shared").chmod(0o1777)
    os.setxattr(written / "program", "user.colour", b"green")

    ours = mount / folder
    assert {path.name: stat.filemode(path.lstat().st_mode) for path in ours.iterdir()} == {
        path.name: stat.filemode(path.lstat().st_mode) for path in written.iterdir()}
    assert stat.filemode((ours / "program").stat().st_mode) == "-rwsr-s--x"
    assert os.readlink(ours / "link") == "../some where"
    assert os.getxattr(ours / "program", "user.colour") == b"green"
