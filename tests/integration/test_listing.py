"""Reading folders, with the calls that C programs use."""

import os
import random
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import filer as modes
from folder import Folder

BIG = "/big-listing"


@pytest.fixture(scope="module")
def names(cluster):
    """The entries of BIG: several pages of them. Each file's size is its position."""
    names = [f"{number:05}-{'x' * (number % 200)}" for number in range(5003)]
    for size, name in enumerate(names):
        cluster.filer.create(f"{BIG}/{name}", attributes={"file_size": size})
    return names


def test_an_empty_folder_has_only_dots(cluster, mount, folder):
    cluster.filer.mkdir(folder)
    with Folder(mount / folder) as listing:
        assert listing.read() == [".", ".."]


def test_a_listing_gives_types_and_inodes(cluster, mount, folder):
    cluster.filer.put(f"{folder}/file", b"x")
    cluster.filer.mkdir(f"{folder}/folder")
    cluster.filer.create(f"{folder}/fifo", mode=modes.MODE_FIFO | 0o644)
    cluster.filer.create(f"{folder}/link", mode=modes.MODE_SYMLINK | 0o777,
                         attributes={"symlink_target": "file"})
    with Folder(mount / folder) as listing:
        listed = {entry.name: (entry.type << 12, entry.inode)
                  for entry in iter(listing.next, None) if not entry.name.startswith(".")}
    found = {name: (mount / f"{folder}/{name}").lstat()
             for name in ("file", "folder", "fifo", "link")}
    assert listed == {name: (stat.S_IFMT(s.st_mode), s.st_ino) for name, s in found.items()}


def test_a_big_listing_has_each_name_once_with_its_attributes(mount, names):
    listed = [(entry.name, entry.stat().st_size) for entry in os.scandir(mount / BIG)]
    assert sorted(listed) == list(zip(names, range(len(names))))


@pytest.mark.parametrize("count", [1000, 1024])
def test_a_listing_that_fills_its_last_page(cluster, mount, folder, count):
    names = [f"{number:04}" for number in range(count)]
    for name in names:
        cluster.filer.create(f"{folder}/{name}")
    assert sorted(os.listdir(mount / folder)) == names


def test_listings_side_by_side(mount, names):
    with ThreadPoolExecutor(6) as threads:
        for listed in threads.map(os.listdir, [mount / BIG] * 6):
            assert sorted(listed) == names


def test_seekdir_returns_to_any_earlier_position(mount, names):
    with Folder(mount / BIG) as listing:
        positions, seen = [listing.tell()], []
        while entry := listing.next():
            seen.append(entry.name)
            positions.append(listing.tell())
        assert len(seen) == len(names) + 2

        for index in [0, 1, 2, len(seen), *random.Random(1).sample(range(len(seen)), 20)]:
            listing.seek(positions[index])
            assert listing.read(3) == seen[index:index + 3]


def test_a_new_descriptor_goes_on_from_a_position_without_listing_again(place):
    """That is how an NFS server lists. It removes as it goes, which shifts the later names."""
    names = [f"{number:04}" for number in range(2500)]
    for name in names:
        place.filer.create(place.path(name))
    proxy = place.proxy()
    mount = place.mount(via=proxy)
    seen, position = [], 0
    while len(seen) < len(names) + 2:
        asked = len(proxy.requests("ListEntries"))
        with Folder(mount.path) as listing:
            listing.seek(position)
            batch = listing.read(400)
            position = listing.tell()
        assert batch
        if seen:
            pages = [one for one in proxy.requests("ListEntries")[asked:] if not one.prefix]
            assert min(page.startFromFileName for page in pages) > "0000"
        seen += batch
        place.filer.delete(place.path(batch[-5]))
    assert seen == [".", "..", *names]


def test_rewinddir_starts_again(mount, names):
    with Folder(mount / BIG) as listing:
        listing.read(2500)
        listing.rewind()
        assert sorted(listing.read()) == [".", "..", *names]


def test_rewinddir_shows_changes(cluster, mount, folder):
    cluster.filer.create(f"{folder}/old")
    with Folder(mount / folder) as listing:
        assert listing.read() == [".", "..", "old"]
        cluster.filer.rename(f"{folder}/old", f"{folder}/new")
        listing.rewind()
        assert listing.read() == [".", "..", "new"]


def test_changes_during_a_listing_do_not_disturb_other_names(cluster, mount, folder):
    names = [f"m{number:04}" for number in range(2200)]
    for name in names:
        cluster.filer.create(f"{folder}/{name}")
    with Folder(mount / folder) as listing:
        seen = listing.read(500)
        for name in names[:50]:
            cluster.filer.delete(f"{folder}/{name}")
        cluster.filer.create(f"{folder}/a-newcomer")
        seen += listing.read()
    assert sorted(name for name in seen if name.startswith("m")) == names
