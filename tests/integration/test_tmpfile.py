"""Files that are opened with O_TMPFILE, and perhaps given a name."""

import errno
import os
import stat

import pytest

from harness import wait_until
from reading import MIB, noise, opened, raises_errno
from writing import HIDDEN_PREFIX, give_name, needle_exists, stored_names

pytestmark = pytest.mark.both_versions

TMPFILE = os.O_TMPFILE | os.O_RDWR


def test_it_has_no_name_and_ends_with_its_last_close(place):
    mount, data = place.mount(), noise(5 * MIB)
    (mount / "folder").mkdir()
    with opened(mount / "folder", TMPFILE) as descriptor:
        os.write(descriptor, data)
        os.fsync(descriptor)
        assert os.fstat(descriptor).st_nlink == 0 and os.listdir(mount / "folder") == []
        (mount / "folder").rmdir()
        assert os.pread(descriptor, len(data), 0) == data
        [hidden] = stored_names(place.cluster, place.folder)
        assert hidden.startswith(HIDDEN_PREFIX)
        chunk = place.chunks(hidden)[0]
    wait_until(lambda: not needle_exists(place.cluster, chunk), "its data to be freed")
    assert stored_names(place.cluster, place.folder) == []


def test_a_link_makes_it_an_ordinary_file(place):
    ours, theirs = place.mount(), place.mount()
    (ours / "folder").mkdir()
    (theirs / "folder/taken").write_bytes(b"theirs")
    with opened(ours / "folder", TMPFILE) as descriptor:
        os.write(descriptor, b"whole")
        os.fchmod(descriptor, 0o640)
        with raises_errno(errno.EEXIST):
            give_name(descriptor, ours / "folder/taken")
        before = os.fstat(descriptor).st_ctime_ns
        give_name(descriptor, ours / "folder/named")
        assert os.fstat(descriptor).st_ctime_ns > before
        assert (theirs / "folder/named").read_bytes() == b"whole"
        assert not place.filer.lookup(place.path("folder/named")).hard_link_id
        os.write(descriptor, b", and more")
        shown = os.fstat(descriptor)
        assert (shown.st_nlink, stat.S_IMODE(shown.st_mode)) == (1, 0o640)
        give_name(descriptor, ours / "second")
    assert (theirs / "second").stat().st_ino == shown.st_ino
    assert ours.stop() == 0
    assert stored_names(place.cluster, place.folder) == ["folder", "second"]
    place.check({"folder/named": b"whole, and more", "second": b"whole, and more",
                 "folder/taken": b"theirs"})


def test_its_data_is_placed_by_the_rule_for_its_folder(cluster, here, folder, collection):
    cluster.add_rule(f"{folder}/", f"-collection={collection} -ttl=3d",
                     lambda answer: answer.collection == collection)
    with opened(here, TMPFILE) as descriptor:
        os.write(descriptor, noise(MIB))
        give_name(descriptor, here / "file")
    [chunk] = cluster.filer.chunks(f"{folder}/file")
    assert cluster.volume.dat_path(chunk.volume_id).name.startswith(collection)
    assert cluster.filer.lookup(f"{folder}/file").attributes.ttl_sec == 3 * 86400
