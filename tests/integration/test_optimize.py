"""`sw-rdma-ctl optimize` stores chunks anew, and nothing else changes."""

import os
import re
import signal
import threading

import pytest

from harness import Ctl, Process, read_direct, request, wait_until
from place import overwrite, patched
from reading import KIB, MIB, assert_same, noise, opened, prose, store
from writing import expires, needle_exists

pytestmark = pytest.mark.both_versions

BINARY = {"Content-Type": "application/octet-stream"}
TEXT = {"Content-Type": "text/plain", "x-amz-meta-colour": "green"}


def shown(path):
    status = path.stat()
    return (status.st_ino, status.st_mode, status.st_uid, status.st_gid, status.st_size,
            status.st_mtime_ns, status.st_ctime_ns // 1000)


def test_objects_stay_the_same_to_s3_and_to_mounts(cluster, bucket, new_mount):
    def seen():
        replies = {key: request("GET", cluster.s3_address, f"/{bucket}/{key}") for key in objects}
        return {key: (reply.body, shown(mount / key), [reply.headers[name] for name in kept])
                for key, reply in replies.items()}

    kept = ("ETag", "Last-Modified", "Content-Type", "x-amz-meta-colour")
    objects = {"text": prose(9 * MIB), "in/noise": noise(MIB), "in/tiny": noise(100)}
    for key in ("text", "in/noise", "in/tiny"):
        request("PUT", cluster.s3_address, f"/{bucket}/{key}", objects[key],
                TEXT if key == "text" else BINARY)
    root = f"/buckets/{bucket}"
    cluster.filer.put(f"{root}/by-http", objects.setdefault("by-http", prose(MIB)), TEXT)
    mount = new_mount(cluster, "--root", root, "--uid=7")
    (mount / "ours").write_bytes(noise(MIB))
    ctl, before = Ctl(mount), seen()
    old = [chunk for key in ("text", "in/noise", "by-http")
           for chunk in cluster.filer.chunks(f"{root}/{key}")]

    planned = ctl.json("optimize", "--dry-run", mount.path)
    assert (planned["files"], planned["changed_files"], planned["bytes"]) == (5, 3, 11 * MIB)
    assert ctl.json("explain", mount / "in/noise")["optimizable_bytes"] == MIB
    assert "sw-rdma-ctl optimize" in ctl.text("explain", "-r", mount.path)
    assert "rewrote 11 MiB" in ctl.text("optimize", mount.path)
    wait_until(lambda: not any(needle_exists(cluster, chunk) for chunk in old), "the old needles")

    assert ctl.json("optimize", mount.path)["chunks"] == 0
    mount = new_mount(cluster, "--root", root, "--uid=7")
    assert seen() == before
    assert read_direct(mount / "text", 5 * MIB + 8, 50) == objects["text"][5 * MIB + 8:][:50]
    totals = Ctl(mount).json("status")["totals"]
    assert totals["optimizable_bytes"] == 0 and totals["read"]["bytes_transferred"] < 128 * KIB
    for key, data in objects.items():
        assert_same((mount / key).read_bytes(), data, key)


@pytest.mark.parametrize("data, headers", [(prose(3 * MIB), TEXT), (noise(3 * MIB), BINARY)],
                         ids=["gzipped", "without sums"])
def test_status_and_doctor_name_it_when_it_would_help(place, data, headers):
    def named():
        return ["sw-rdma-ctl optimize" in ctl.attempt(verb).stdout for verb in ("status", "doctor")]

    place.filer.put(place.path("file"), data, headers)
    mount = place.mount("--rdma=off")
    ctl = Ctl(mount)
    assert "optimize" not in ctl.text("status")
    assert read_direct(mount / "file", 500 * KIB, 10) == data[500 * KIB:][:10]
    assert named() == [True, True]


def test_overlaps_holes_and_manifests_read_as_before(place):
    under, over, far = (place.upload(noise(64 * KIB, seed), offset)
                        for seed, offset in ((1, 0), (2, 32 * KIB), (3, MIB)))
    place.filer.create(place.path("file"), [place.filer.upload_manifest([over, far]), under])
    expected = place.filer.get(place.path("file"))
    mount = place.mount()
    assert Ctl(mount).json("optimize", mount / "file")["chunks"] == 3
    place.check({"file": expected})


def test_readers_and_writers_go_on_meanwhile(place):
    data = noise(2 * MIB)
    store(place.filer, place.path("file"), data, 128 * KIB, collection=place.collection)
    proxy, other = place.proxy(), place.mount()
    mount = place.mount(via=proxy)
    old = place.chunks("file")[0]
    # While the copies are on their way, another host replaces one chunk and a part of the next.
    proxy.after("AssignVolume", lambda: None)  # which only shows where they would go
    proxy.before("AssignVolume", lambda: overwrite(other / "file", 128 * KIB, noise(130 * KIB)))
    with opened(other / "file") as reader:
        assert os.pread(reader, 10, MIB) == data[MIB:][:10]
        assert Ctl(mount).json("optimize", mount / "file")["failures"] == 0
        wait_until(lambda: not needle_exists(place.cluster, old), "the old needles to go")
        expected = patched(data, 128 * KIB, noise(130 * KIB))
        assert_same(os.pread(reader, len(data), 0), expected)
    place.check({"file": expected})


def test_it_can_be_interrupted_and_resumed(place, tmp_path):
    files = {name: noise(64 * KIB, name) for name in "abc"}
    for name, data in files.items():
        place.filer.put(place.path(name), data, BINARY, collection=place.collection)
    proxy, arrived, released = place.proxy(), threading.Event(), threading.Event()
    mount = place.mount(via=proxy)
    proxy.before("LookupDirectoryEntry", lambda: (arrived.set(), released.wait(60)), "b")
    with Process(Ctl(mount).command("optimize", mount.path), tmp_path / "ctl.log") as first:
        assert arrived.wait(60)
        first.send_signal(signal.SIGTERM)
        first.wait()
    left = Ctl(mount).json("optimize", "--dry-run", mount.path)
    released.set()
    assert left["changed_files"] == 2
    Ctl(mount).text("optimize", mount.path)
    assert Ctl(mount).json("optimize", "--dry-run", mount.path)["chunks"] == 0
    place.check(files)


def test_a_file_that_fails_is_named_and_the_rest_is_done(place):
    for name in ("damaged", "sound"):
        place.filer.put(place.path(name), noise(MIB, name), BINARY, collection=place.collection)
    [chunk] = place.chunks("damaged")
    place.cluster.volume.corrupt(chunk, 5)
    mount = place.mount()
    result = Ctl(mount).attempt("optimize", mount.path)
    place.cluster.volume.corrupt(chunk, 5)
    assert result.returncode == 1 and place.path("damaged") in result.stderr
    assert "in 1 chunks of 1 files, out of 2 files; 1 failed" in result.stdout
    assert place.chunks("damaged") == [chunk]
    read_only = place.mount("--read-only")
    assert "read-only" in Ctl(read_only).attempt("optimize", read_only.path).stderr


def test_it_gives_no_needles_a_ttl_that_their_file_lacks(place):
    place.filer.put(place.path("file"), noise(MIB), BINARY)
    before = place.chunks("file")
    place.cluster.add_rule(f"{place.folder}/", f"-ttl=1d -collection={place.folder[-8:]}",
                           lambda answer: answer.collection == place.folder[-8:])
    mount = place.mount()
    Ctl(mount).text("optimize", mount.path)
    [chunk] = place.chunks("file")
    assert [chunk] != before and not expires(place.cluster, chunk)


def test_it_leaves_no_fewer_copies(replicated, new_mount, folder):
    replicated.filer.put(f"{folder}/file", noise(MIB), BINARY)
    before = replicated.filer.chunks(f"{folder}/file")
    mount = new_mount(replicated, "--root", folder, "--replication=000")
    assert "on 2 servers, and would be on 1" in Ctl(mount).attempt("optimize", mount.path).stderr
    assert replicated.filer.chunks(f"{folder}/file") == before


def test_an_upload_in_parts_is_left_until_it_is_whole(cluster, bucket, new_mount):
    def s3(method, query, body=b""):
        return request(method, cluster.s3_address, f"/{bucket}/key?{query}", body, BINARY)

    upload = re.search(r"<UploadId>(.*)</UploadId>", s3("POST", "uploads").body.decode())[1]
    etag = s3("PUT", f"partNumber=1&uploadId={upload}", noise(MIB)).headers["ETag"]
    mount = new_mount(cluster, "--root", f"/buckets/{bucket}", "--uid=7")
    assert Ctl(mount).json("optimize", mount.path)["chunks"] == 0
    s3("POST", f"uploadId={upload}", "<CompleteMultipartUpload><Part><PartNumber>1</PartNumber>"
       f"<ETag>{etag}</ETag></Part></CompleteMultipartUpload>".encode())
    assert Ctl(mount).json("optimize", mount.path)["chunks"] == 1
    assert (mount / "key").read_bytes() == noise(MIB) and (mount / "key").stat().st_uid == 7
