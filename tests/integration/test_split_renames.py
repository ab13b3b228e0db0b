"""A folder's rename that the filer breaks off, leaving its entries under both names."""

import errno
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.filer_proxy import Refusal
from place import append, overwrite, patched
from reading import noise, raises_errno
from versions import both_versions
from writing import stored_names

pytestmark = both_versions

FILES = {name: noise(3000, name) for name in ("a", "b/a", "b/b", "b/c", "c/a", "d")}


def at(folder):
    return {f"{folder}/{name}": data for name, data in FILES.items()}


@pytest.fixture
def filer_proxy(place):
    for name, data in at("source").items():
        place.put(name, data)
    return place.proxy()


def split(place):
    """Leaves what the filer does if it stops just after making the new name of b/b."""
    def copy(name):
        entry = place.filer.lookup(place.path(f"source{name}"))
        directory, entry.name = os.path.split(place.path(f"target{name}"))
        place.filer.rpc.call("CreateEntry", directory=directory, entry=entry)

    for name in ("", "/b", "/b/b"):
        copy(name)
    for name in ("a", "b/a"):
        place.filer.rename(place.path(f"source/{name}"), place.path(f"target/{name}"))


def break_off(place, filer_proxy, status="UNAVAILABLE", meanwhile=lambda: None):
    def handle(*_):
        split(place)
        meanwhile()
        raise Refusal(status)

    filer_proxy.intercept("AtomicRenameEntry", handle, "source")


def check_finished(place, files=None):
    assert stored_names(place.cluster, place.folder) == ["target"]
    place.check(files or at("target"))


@pytest.mark.parametrize("status", ["UNAVAILABLE", "UNKNOWN"], ids=["crash", "store error"])
def test_it_is_finished(place, filer_proxy, status):
    mount = place.mount(via=filer_proxy)
    break_off(place, filer_proxy, status)
    os.rename(mount / "source", mount / "target")
    check_finished(place)


def fail_half_way(place, filer_proxy, status=lambda: "UNAVAILABLE"):
    def refuse(*_):
        raise Refusal(status())

    mount = place.mount("--retry-time=0", via=filer_proxy)
    break_off(place, filer_proxy)
    filer_proxy.intercept("AtomicRenameEntry", refuse, once=False)
    with raises_errno(errno.EIO):
        os.rename(mount / "source", mount / "target")
    return mount


def test_it_is_finished_after_a_long_outage(place, filer_proxy):
    mount = fail_half_way(place, filer_proxy)
    filer_proxy.heal()
    append(mount / "target/a", b"more")
    check_finished(place, {**at("target"), "target/a": FILES["a"] + b"more"})


def test_one_that_cannot_be_finished_holds_up_nothing(place, filer_proxy):
    status = "UNAVAILABLE"
    mount = fail_half_way(place, filer_proxy, status=lambda: status)
    status = "UNKNOWN"
    append(mount / "target/a", b"more")
    append(mount / "source/d", b"more")
    assert mount.log_lines("error: .*/source may be half renamed")
    place.check({"target/a": FILES["a"] + b"more", "source/d": FILES["d"] + b"more"})


def test_renaming_again_finishes_what_a_dead_daemon_left(place, filer_proxy):
    fail_half_way(place, filer_proxy).kill()
    mount = place.mount()
    os.rename(mount / "source", mount / "target")
    check_finished(place)


def test_a_write_to_the_new_name_of_a_half_moved_file_is_kept(place, filer_proxy):
    mount, other = place.mount(via=filer_proxy), place.lockless_mount()
    break_off(place, filer_proxy, meanwhile=lambda: overwrite(other / "target/b/b", 5, b"theirs"))
    os.rename(mount / "source", mount / "target")
    check_finished(place, {**at("target"), "target/b/b": patched(FILES["b/b"], 5, b"theirs")})


def test_a_file_that_another_client_has_made_in_the_way_is_kept(place, filer_proxy):
    mount = place.mount(via=filer_proxy)
    break_off(place, filer_proxy, meanwhile=lambda: place.put("target/b/c", b"theirs"))
    with raises_errno(errno.ENOTEMPTY):
        os.rename(mount / "source", mount / "target")
    assert mount.log_lines("warning: not moving .*/source/b/c")
    place.check({**at("target"), "target/b/c": b"theirs", "source/b/c": FILES["b/c"]})


def test_a_rename_that_has_only_removed_its_target_is_finished(place):
    def remove_the_target(*_):
        place.filer.delete(place.path("target"))
        raise Refusal("UNKNOWN")

    place.put("source", b"new")
    place.put("target", b"old")
    proxy = place.proxy()
    mount = place.mount(via=proxy)
    proxy.intercept("AtomicRenameEntry", remove_the_target)
    os.rename(mount / "source", mount / "target")
    check_finished(place, {"target": b"new"})


def test_a_filer_is_killed_in_the_middle(replicated, folder, new_mount):
    filer = replicated.filer
    names = [f"{number:04}" for number in range(3000)]
    for name in names:
        filer.create(f"{folder}/source/{name}", content=name.encode())
    mount = new_mount(replicated, "--root", folder)
    with ThreadPoolExecutor(1) as thread:
        renaming = thread.submit(os.rename, mount / "source", mount / "target")
        while not filer.rpc.stream("ListEntries", directory=f"{folder}/target", limit=1):
            if renaming.done():
                renaming.result()
        replicated.filer_server.kill()
        filer.disconnect()
        replicated.filer_server.start()
        renaming.result()
    assert stored_names(replicated, f"{folder}/target") == names
    assert stored_names(replicated, folder) == ["target"]
