"""Names and small files that are fetched before they are asked for."""

import ctypes
import errno
import mmap
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import wait_until
from harness.racing import OK, outcome
from reading import KIB, assert_same, noise, opened, raises_errno

LONG_AGO = {"mtime": 1_000_000_000}
NAMES = [f"file-{number:03}" for number in range(40)]
LAST = NAMES[-1]
ALONE = "--distributed-locks=false"


def fill(filer, folder, names=NAMES, size=4 * KIB):
    chunks = {name: filer.upload(noise(size, name)) for name in names}
    for name, chunk in chunks.items():
        filer.create(f"{folder}/{name}", [chunk], attributes=LONG_AGO)
    return chunks


def listings(proxy):
    """Without the search for hidden names that a mount starts with."""
    return [request for request in proxy.requests("ListEntries") if not request.prefix]


def looked_up(proxy):
    return [request.name for request in proxy.requests("LookupDirectoryEntry")]


def scan(mount, proxy):
    """Looks names up until the daemon has listed the folder."""
    for name in NAMES[:8]:
        (mount / name).stat()
    assert len(listings(proxy)) == 1


@pytest.mark.parametrize("option", [ALONE, "--read-only", "--consistency=relaxed"])
def test_a_run_of_lookups_is_answered_from_one_listing(place, option):
    fill(place.filer, place.folder)
    proxy = place.proxy()
    mount = place.listening_mount(option, via=proxy)
    assert {(mount / name).stat().st_size for name in NAMES} == {4 * KIB}
    assert len(set(looked_up(proxy)) & set(NAMES)) == 4
    assert len(listings(proxy)) == 1


def test_a_name_that_was_just_removed_is_free_after_any_run_of_lookups(place):
    fill(place.filer, place.folder)
    proxy = place.proxy()
    proxy.withhold_events()
    mount = place.listening_mount(via=proxy)
    for name in NAMES[:8]:
        (mount / name).stat()
    makers = [lambda path: path.touch(exist_ok=False), lambda path: path.mkdir(),
              lambda path: path.symlink_to("target"), lambda path: os.link(mount / NAMES[0], path)]
    for name, make in zip(reversed(NAMES), makers):
        place.filer.delete(place.path(name))
        assert outcome(make, mount / name) == OK


def crowd(place, count):
    names = [f"{number:04}" for number in range(count)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda name: place.filer.create(place.path(name), attributes=LONG_AGO),
                         names))
    return names


def test_a_listing_fetches_its_next_page_early_but_does_not_use_an_old_one(place):
    names = crowd(place, 1100)
    proxy = place.proxy()
    with os.scandir(place.mount(via=proxy).path) as entries:
        first = next(entries).name
        wait_until(lambda: len(listings(proxy)) == 2, "the second page")
        time.sleep(0.6)  # That page grows too old.
        place.put("later", b"")
        assert [first, *(entry.name for entry in entries)] == [*names, "later"]


def test_a_few_names_of_a_large_folder_cause_few_listings(place):
    names = crowd(place, 3000)
    proxy = place.proxy()
    mount = place.listening_mount(ALONE, via=proxy)
    for name in names[::-50]:
        (mount / name).stat()
    assert sum(request.limit for request in listings(proxy)) <= 256


def test_a_listing_never_says_that_a_name_is_missing(place):
    fill(place.filer, place.folder)
    proxy = place.proxy()
    proxy.withhold_events()
    mount = place.listening_mount(ALONE, via=proxy)
    scan(mount, proxy)
    place.put("file-020a", b"new")
    assert (mount / "file-020a").read_bytes() == b"new"


@pytest.mark.parametrize("change", ["rewrite", "remove"])
def test_open_is_exact_whatever_was_listed(place, change):
    fill(place.filer, place.folder)
    proxy = place.proxy()
    proxy.withhold_events()
    mount = place.listening_mount(ALONE, via=proxy)
    scan(mount, proxy)
    if change == "rewrite":
        place.put(LAST, b"new")
        assert (mount / LAST).read_bytes() == b"new"
    else:
        place.filer.delete(place.path(LAST))
        with raises_errno(errno.ENOENT):
            (mount / LAST).read_bytes()


@pytest.mark.parametrize("news", ["event", "broken stream"])
def test_a_listed_entry_is_dropped_on_news(place, news):
    fill(place.filer, place.folder)
    proxy = place.proxy()
    broken = threading.Event()
    if news != "event":
        proxy.withhold_events(until=broken)
        proxy.refuse("SubscribeMetadata")
    mount = place.listening_mount(ALONE, via=proxy)
    scan(mount, proxy)
    place.filer.create(place.path(LAST), mode=0o600, attributes=LONG_AGO)
    place.filer.create(place.path(NAMES[0]), mode=0o600, attributes=LONG_AGO)
    broken.set()
    wait_until(lambda: (mount / NAMES[0]).stat().st_mode & 0o777 == 0o600, "the later change", 10)
    assert (mount / LAST).stat().st_mode & 0o777 == 0o600


def test_a_listed_entry_does_not_outlive_this_mounts_own_rename(place):
    fill(place.filer, place.folder)
    proxy = place.proxy()
    mount = place.listening_mount(ALONE, via=proxy)
    scan(mount, proxy)
    (mount / NAMES[0]).rename(mount / LAST)
    (mount / LAST).unlink()
    assert not (mount / LAST).exists()


@pytest.fixture
def listed(proxied, new_mount, folder):
    """A mount that has listed a folder of small files, and their chunks."""
    chunks = fill(proxied.filer, folder)
    mount = new_mount(proxied, "--root", folder)
    assert sorted(os.listdir(mount.path)) == NAMES
    return mount, chunks


def test_files_that_are_read_in_order_are_fetched_ahead_and_only_once(listed, proxy):
    mount, chunks = listed
    for name in NAMES[:3]:
        (mount / name).read_bytes()
    wait_until(lambda: proxy.gets(chunks[NAMES[8]].file_id), "a fetch ahead")
    assert not proxy.gets(chunks[LAST].file_id)
    for name in NAMES[3:]:
        assert_same((mount / name).read_bytes(), noise(4 * KIB, name), name)
    assert {len(proxy.gets(chunk.file_id)) for chunk in chunks.values()} == {1}


def test_files_that_are_read_out_of_order_fetch_no_others(listed, proxy):
    mount, chunks = listed
    chosen = NAMES[::-3]
    for name in chosen:
        (mount / name).read_bytes()
    mount.stop()
    assert {name for name in NAMES if proxy.gets(chunks[name].file_id)} == set(chosen)


def test_a_file_that_changes_after_it_was_fetched_ahead_reads_new(listed, proxied, proxy, folder):
    mount, chunks = listed
    for name in NAMES[:3]:
        (mount / name).read_bytes()
    wait_until(lambda: proxy.gets(chunks[NAMES[4]].file_id), "a fetch ahead")
    for name, size in ((NAMES[3], 4 * KIB), (NAMES[4], KIB)):
        proxied.filer.create(f"{folder}/{name}", [proxied.filer.upload(noise(size, "new"))])
        assert_same((mount / name).read_bytes(), noise(size, "new"))


def first_page_is_cached(path):
    with opened(path) as descriptor, mmap.mmap(descriptor, 1, mmap.MAP_PRIVATE) as page:
        state = ctypes.c_ubyte()
        start = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(page)))
        assert ctypes.CDLL(None).mincore(start, ctypes.c_size_t(1), ctypes.byref(state)) == 0
        return state.value & 1


def test_a_file_that_is_at_hand_enters_the_page_cache_at_open(listed, proxy):
    mount, chunks = listed
    for name in NAMES[:3]:
        (mount / name).read_bytes()
    wait_until(lambda: all(proxy.gets(chunks[name].file_id) for name in NAMES[3:9]), "the fetches")
    # The proxy counts a fetch before it has ended, so the last may be too late.
    assert any([first_page_is_cached(mount / name) for name in NAMES[3:9]])
    for name in NAMES[3:9]:
        assert_same((mount / name).read_bytes(), noise(4 * KIB, name), name)


def test_writes_and_truncates_that_race_the_first_open_are_kept(place):
    fill(place.filer, place.folder, size=64 * KIB)
    mount = place.mount()
    os.listdir(mount.path)
    together = threading.Barrier(2, timeout=30)

    def expected(number, name):
        return noise(64 * KIB, name)[:100] if number % 2 else b"new" + noise(64 * KIB, name)[3:]

    def change():
        for number, name in enumerate(NAMES):
            together.wait()
            if number % 2:
                os.truncate(mount / name, 100)
                continue
            with opened(mount / name, os.O_WRONLY) as descriptor:
                os.write(descriptor, b"new")

    with ThreadPoolExecutor(1) as other:
        changed = other.submit(change)
        for name in NAMES:
            together.wait()
            with opened(mount / name):
                pass
        changed.result()
    for number, name in enumerate(NAMES):
        assert_same((mount / name).read_bytes(), expected(number, name), name)
