"""Ways in which SeaweedFS lets a naive client destroy data, and that a mount must avoid."""

import errno
import gzip
import os
import stat
import time
from dataclasses import replace

import pytest

from harness import request, wait_until
from harness.filer import MODE_DIRECTORY, MODE_SYMLINK
from place import append, overwrite, patched
from reading import KIB, assert_same, check_file, noise, opened, prose, raises_errno
from writing import (KEEP_SIZE, PUNCH_HOLE, RENAME_NOREPLACE, fallocate, needle_exists, rename2,
                     stored_names)

pytestmark = pytest.mark.both_versions


def test_overlapping_writes_get_distinct_timestamps(place):
    path, expected = place.mount() / "file", b""
    with opened(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL) as descriptor:
        for number in range(12):
            os.pwrite(descriptor, noise(1000, number), 600 * number)
            expected = patched(expected, 600 * number, noise(1000, number))
            if number % 3 == 0:
                os.fsync(descriptor)
    stamps = [chunk.modified_ts_ns for chunk in place.chunks("file")]
    assert len(set(stamps)) == len(stamps) > 1
    place.check({"file": expected})


def test_a_write_covers_a_chunk_that_is_stamped_in_the_future(place):
    next_year = time.time_ns() + 365 * 86400 * 10**9
    place.filer.create(place.path("file"),
                       [replace(place.upload(noise(3000)), modified_ts_ns=next_year)])
    mount = place.mount()
    overwrite(mount / "file", 1000, b"first")
    overwrite(mount / "file", 1002, b"second")
    place.check({"file": patched(noise(3000), 1000, b"fisecond")})


@pytest.mark.parametrize("command", [
    "volume.unmount -node={node} -volumeId={volume}",
    "volume.delete -node={node} -volumeId={volume}",
    "volume.mark -readonly -node={node} -volumeId={volume}",
    "ec.encode -collection={collection} -volumeId={volume} -force",
], ids=lambda command: command.split()[0])
def test_an_upload_to_a_volume_that_has_gone_is_made_again(place, collection, command):
    place.collection = collection
    place.upload(b"so that there is something to encode")
    outdated = place.filer.assign(collection=collection)
    volume = int(outdated.file_id.split(",")[0])
    place.cluster.shell(command.format(node=outdated.location.url, volume=volume,
                                       collection=collection))
    place.filer.create(place.path("file"))
    proxy = place.proxy()
    proxy.intercept("AssignVolume", lambda *_: outdated.SerializeToString())

    overwrite(place.mount(via=proxy) / "file", 0, noise(5000))
    assert volume not in [chunk.volume_id for chunk in place.chunks("file")]
    place.check({"file": noise(5000)})


def test_renaming_over_a_hard_link_keeps_the_other_links(place):
    mount = place.mount()
    (mount / "kept").write_bytes(noise(5000, "linked"))
    os.link(mount / "kept", mount / "target")
    (mount / "source").write_bytes(noise(5000, "new"))
    stranger = place.mount()  # It has never seen the other link.
    os.rename(stranger / "source", stranger / "target")
    place.check({"kept": noise(5000, "linked"), "target": noise(5000, "new")})
    assert place.filer.lookup(place.path("kept")).hard_link_counter == 1
    assert stored_names(place.cluster, place.folder) == ["kept", "target"]


def test_renaming_a_hard_link_onto_its_twin_keeps_both(place):
    mount = place.mount()
    (mount / "one").write_bytes(noise(5000))
    os.link(mount / "one", mount / "two")
    os.rename(mount / "one", mount / "two")
    assert stored_names(place.cluster, place.folder) == ["one", "two"]
    (mount / "two").unlink()
    place.check({"one": noise(5000)})


def test_renaming_onto_a_twin_that_was_linked_unseen_keeps_both(place):
    chunks, attributes = [place.upload(noise(5000))], {"crtime": 1_700_000_000}
    place.filer.create(place.path("one"), chunks, attributes=attributes)
    mount = place.deaf_mount()
    seen = (mount / "one").stat()
    link = {"hard_link_id": os.urandom(16) + b"\1", "hard_link_counter": 2}
    for name in ("one", "two"):
        place.filer.create(place.path(name), chunks, attributes=attributes, **link)
    assert (mount / "two").stat().st_ino != seen.st_ino  # or the kernel would not even ask
    os.rename(mount / "one", mount / "two")
    assert stored_names(place.cluster, place.folder) == ["one", "two"]
    place.check({"one": noise(5000), "two": noise(5000)})


def test_changing_an_inline_file_keeps_the_rest_of_it(place):
    old, mount = noise(200), place.mount()
    expected = {"written": patched(old, 100, b"x"), "appended": old + b"x",
                "past the end": patched(old, 300, b"x"), "extended": old + bytes(100),
                "shortened": old[:50], "punched": patched(old, 10, bytes(20)), "link": old,
                "linked": old}
    for name in expected.keys() - {"link"}:
        place.filer.create(place.path(name), content=old)
    overwrite(mount / "written", 100, b"x")
    append(mount / "appended", b"x")
    overwrite(mount / "past the end", 300, b"x")
    os.truncate(mount / "extended", 300)
    os.truncate(mount / "shortened", 50)
    with opened(mount / "punched", os.O_WRONLY) as descriptor:
        fallocate(descriptor, PUNCH_HOLE | KEEP_SIZE, 10, 20)
    os.link(mount / "linked", mount / "link")
    place.check(expected)


def test_truncating_inside_a_chunk_leaves_a_file_that_the_filer_can_serve(place):
    mount = place.mount()
    for name, data in (("plain", noise(100 * KIB)), ("gzip.txt", prose(100 * KIB))):
        place.put(name, data)
        os.truncate(mount / name, 70_000)
    place.check({"plain": noise(100 * KIB)[:70_000], "gzip.txt": prose(100 * KIB)[:70_000]})


def test_truncating_inside_a_manifest_brings_no_old_data_back(place):
    data, mount = noise(8000), place.mount()
    for name in ("cut", "regrown"):
        members = [place.upload(data[at:at + 1000], at) for at in range(0, len(data), 1000)]
        place.filer.create(place.path(name), [place.filer.upload_manifest(members)])
        os.truncate(mount / name, 2500)
    os.truncate(mount / "regrown", 8000)
    place.check({"cut": data[:2500], "regrown": data[:2500] + bytes(5500)})


def test_rewriting_what_a_manifest_lists_frees_it(place):
    data, new = noise(32 * 4096), noise(8 * 4096, "new")
    members = [place.upload(data[at:at + 4096], at) for at in range(0, len(data), 4096)]
    manifest = place.filer.upload_manifest(members)
    place.filer.create(place.path("file"), [manifest])
    mount = place.mount("--chunk-size=64K")  # so that none are merged
    overwrite(mount / "file", 0, new[:4096])
    assert manifest.file_id in [chunk.file_id for chunk in place.chunks("file")]
    overwrite(mount / "file", 0, new)
    place.check({"file": patched(data, 0, new)})
    assert not any(needle_exists(place.cluster, chunk) for chunk in members[:8])


def test_writing_into_a_manifest_keeps_its_members(place):
    data = noise(8000)
    members = [place.upload(data[at:at + 1000], at) for at in range(0, len(data), 1000)]
    place.filer.create(place.path("file"), [place.filer.upload_manifest(members)])
    overwrite(place.mount() / "file", 1900, noise(1200, "new"))
    place.check({"file": patched(data, 1900, noise(1200, "new"))})


def test_removing_a_bucket_never_drops_its_collection(place, mount, collection):
    place.collection = collection
    place.put("elsewhere", noise(5000))
    request("PUT", place.cluster.s3_address, f"/{collection}")
    with raises_errno(errno.EPERM):
        (mount / f"/buckets/{collection}").rmdir()
    (mount / place.path("empty")).mkdir()
    with raises_errno(errno.EXDEV):
        os.rename(mount / place.path("empty"), mount / f"/buckets/{collection}")
    place.check({"elsewhere": noise(5000)})


def test_a_renamed_folder_is_not_merged_into_a_full_one(place):
    mount = place.deaf_mount()
    place.put("source/file", b"from the source")
    (mount / "target").mkdir()
    assert not os.listdir(mount / "target")
    place.put("target/file", b"from another client")
    with raises_errno(errno.ENOTEMPTY):
        os.rename(mount / "source", mount / "target")
    with raises_errno(errno.ENOTEMPTY):
        (mount / "target").rmdir()
    place.check({"source/file": b"from the source", "target/file": b"from another client"})


def test_creating_under_what_has_become_a_file_keeps_that_file(place):
    mount = place.deaf_mount()
    (mount / "name").mkdir()
    (mount / "mover").write_bytes(b"moving")
    with opened(mount / "name") as folder:
        place.filer.delete(place.path("name"))
        place.put("name", noise(5000))
        for attempt in (lambda: os.open("new", os.O_CREAT, dir_fd=folder),
                        lambda: os.mkdir("new", dir_fd=folder),
                        lambda: os.rename(mount / "mover", "new", dst_dir_fd=folder)):
            with pytest.raises(OSError):
                attempt()
    place.check({"name": noise(5000), "mover": b"moving"})


@pytest.mark.parametrize("removal", ["unlink", "rename over"])
def test_an_open_file_that_is_removed_outlives_a_vacuum(place, removal):
    place.put("file", noise(300 * KIB))
    place.put("new", b"the newcomer")
    [chunk], mount = place.chunks("file"), place.mount()
    with opened(mount / "file", os.O_RDWR) as descriptor:
        if removal == "unlink":
            (mount / "file").unlink()
        os.rename(mount / "new", mount / "file")
        os.pwrite(descriptor, b"still mine", 1000)
        os.fsync(descriptor)
        place.check({"file": b"the newcomer"})
        assert_same(os.pread(descriptor, 400 * KIB, 0),
                    patched(noise(300 * KIB), 1000, b"still mine"))
    wait_until(lambda: not needle_exists(place.cluster, chunk), "the last close to free the data")


@pytest.mark.parametrize("method, act", [
    ("CreateEntry", lambda mount: (mount / "new").touch()),
    ("CreateEntry", lambda mount: (mount / "new").mkdir()),
    ("CreateEntry", lambda mount: os.link(mount / "file", mount / "new")),
    ("DeleteEntry", lambda mount: (mount / "file").unlink()),
    ("AssignVolume", lambda mount: append(mount / "file", b"more")),
], ids=["create", "mkdir", "link", "unlink", "write"])
def test_an_error_inside_a_successful_reply_is_an_error(place, method, act):
    place.put("file", b"data")
    proxy = place.proxy()
    failure = place.filer.rpc.schema.message(f"{method}Response", error="the store is broken")
    proxy.intercept(method, lambda *_: failure.SerializeToString(), once=False)
    mount = place.mount("--retry-time=0", via=proxy)
    with raises_errno(errno.EIO):
        act(mount)
    assert os.listdir(mount.path) == ["file"]
    assert (mount / "file").read_bytes() == b"data"


def test_cutting_a_needle_that_is_gzip_in_secret_keeps_its_plain_bytes(place):
    data = prose(100 * KIB)
    chunk = replace(place.filer.upload(data, compress=True, collection=place.collection),
                    is_compressed=False)
    place.filer.create(place.path("file"), [chunk])
    os.truncate(place.mount() / "file", 70_000)
    place.check({"file": data[:70_000]})


def test_gzip_data_is_stored_as_the_bytes_that_it_is(place):
    packed = gzip.compress(prose(100 * KIB))
    (place.mount() / "file.gz").write_bytes(packed)
    check_file(place.mount() / "file.gz", packed)
    place.check({"file.gz": packed})


def test_a_file_id_is_never_written_twice(proxied, proxy, new_mount, folder):
    file_ids = []
    with opened(new_mount(proxied, "--root", folder) / "file", os.O_WRONLY | os.O_CREAT) as file:
        for version in range(5):
            os.pwrite(file, noise(1000, version), 0)
            os.fsync(file)
            file_ids += [chunk.file_id for chunk in proxied.filer.chunks(f"{folder}/file")]
    assert len(set(file_ids)) == 5
    assert [len(proxy.uploads(file_id)) for file_id in file_ids] == [1] * 5


def test_modes_are_stored_with_gos_type_bits(place, weed_mount):
    mount = place.mount()
    (mount / "file").write_bytes(b"data")
    (mount / "folder").mkdir()
    (mount / "link").symlink_to("file")
    os.mkfifo(mount / "fifo")
    for name in ("file", "folder", "fifo"):
        (mount / name).chmod(0o751)
    for name, mode in (("file", 0o751), ("folder", MODE_DIRECTORY | 0o751),
                       ("link", MODE_SYMLINK | 0o777)):
        entry = place.filer.lookup(place.path(name))
        assert (entry.attributes.file_mode, entry.is_directory) == (mode, name == "folder")
    theirs = weed_mount / place.folder
    wait_until(lambda: stat.filemode((theirs / "fifo").lstat().st_mode) == "prwxr-x--x",
               "weed mount to see the last change", ignoring=(FileNotFoundError,))
    for name in ("file", "folder", "link"):
        assert (theirs / name).lstat().st_mode == (mount / name).lstat().st_mode


def test_a_mount_subscribes_with_an_id_and_lists_with_a_limit(place):
    proxy = place.proxy()
    assert os.listdir(place.mount(via=proxy).path) == []
    assert wait_until(lambda: proxy.requests("SubscribeMetadata"), "a subscription")[0].client_id
    assert min(listing.limit for listing in proxy.requests("ListEntries")) > 0


def test_renaming_into_a_sibling_whose_name_starts_with_the_sources(place):
    mount = place.mount()
    place.put("a/inside", b"in a folder")
    place.put("ab", b"a file")
    (mount / "abc").mkdir()
    os.rename(mount / "a", mount / "abc/a")
    os.rename(mount / "ab", mount / "abc/ab")
    assert stored_names(place.cluster, place.folder) == ["abc"]
    place.check({"abc/a/inside": b"in a folder", "abc/ab": b"a file"})


def test_a_slow_writer_outlasts_its_upload_tokens(signing, new_mount, folder):
    with opened(new_mount(signing, "--root", folder) / "file", os.O_WRONLY | os.O_CREAT) as file:
        for _ in range(4):  # By now it has file ids in stock.
            os.write(file, b"early ")
            os.fsync(file)
        ours = signing.filer.assign()
        wait_until(lambda: request("PUT", ours.location.url, f"/{ours.file_id}", b"x",
                                   {"Authorization": f"Bearer {ours.auth}"},
                                   check=False).status == 401, "a token of that age to expire")
        os.write(file, b"late")
    assert signing.filer.get(f"{folder}/file") == b"early " * 4 + b"late"


def test_batched_assigns_heed_a_rule_that_goes_by_part_of_a_name(place, collection):
    place.collection = ""  # Or the mount's own choice would override the rule.
    place.cluster.add_rule(place.path("ruled-"), f"-collection={collection}",
                           lambda answer: answer.collection == collection)
    mount = place.mount()
    names = [f"{kind}-{number}" for number in range(10) for kind in ("ruled", "plain")]
    for name in names:
        (mount / name).write_bytes(noise(100))
    for name in names:
        (chunk,) = place.chunks(name)
        stored_in = place.cluster.volume.dat_path(chunk.volume_id).name
        assert stored_in.startswith(f"{collection}_") == name.startswith("ruled"), name


def test_a_hard_link_cannot_leave_its_bucket(place, mount, collection):
    """Deleting the bucket would take the link's bytes."""
    request("PUT", place.cluster.s3_address, f"/{collection}")
    (mount / f"/buckets/{collection}/file").write_bytes(noise(5000))
    with raises_errno(errno.EXDEV):
        os.link(mount / f"/buckets/{collection}/file", mount / place.path("link"))
    assert stored_names(place.cluster, place.folder) == []


def test_a_rename_that_must_not_replace_spares_a_file_that_has_just_come(place):
    proxy = place.proxy()
    mount = place.mount(via=proxy)
    (mount / "source").write_bytes(b"ours")
    proxy.before("UpdateEntry", lambda: place.put("target", b"theirs"), "source")
    with raises_errno(errno.EEXIST):
        rename2(mount / "source", mount / "target", RENAME_NOREPLACE)
    place.check({"source": b"ours", "target": b"theirs"})


def test_a_new_file_gets_the_group_that_its_folder_has_by_now(place):
    mount = place.deaf_mount()
    (mount / "shared").mkdir()
    other = place.mount()
    with opened(mount / "shared") as folder:
        os.chown(other / "shared", -1, os.getgid() or 4242)
        os.chmod(other / "shared", 0o2755)
        os.fstat(folder)
        (mount / "shared/file").write_bytes(b"bytes")
    assert (other / "shared/file").stat().st_gid == (other / "shared").stat().st_gid
    place.check({"shared/file": b"bytes"})


def test_etags_are_made_under_fips_and_a_lack_of_md5_is_named(place, tmp_path):
    def mount_with(*lines):
        config = tmp_path / "openssl.cnf"
        config.write_text("\n".join(["openssl_conf=top", "[top]", *lines]))
        return place.mount(env={"OPENSSL_CONF": str(config)})

    (mount_with("alg_section=a", "[a]", "default_properties=fips=yes") / "one").write_bytes(b"1")
    place.check({"one": b"1"})
    mount = mount_with("providers=a", "[a]", "base=b", "[b]", "activate=1")
    with raises_errno(errno.EIO):
        (mount / "two").write_bytes(b"2")
    assert mount.log_lines("OpenSSL offers no MD5")
