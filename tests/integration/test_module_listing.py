"""READDIR, whose only cursor is the number of entries that the program has had."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from writing import stored_names


@pytest.fixture
def fill(cluster, folder):
    def make(count):
        names = [f"{number:04}" for number in range(count)]
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda name: cluster.filer.create(f"{folder}/d/{name}"), names))
        return names

    cluster.filer.mkdir(f"{folder}/d")
    return make


class Lister:
    """An open folder."""

    def __init__(self, module):
        self.module = module
        self.seen = []

    def more(self, room):
        names = [entry.name.decode() for entry in self.module.getdents("/d", len(self.seen), room)]
        self.seen += names
        return names

    def finish(self, room=50):
        while self.more(room):
            pass
        return self.seen


@pytest.mark.parametrize("count", [0, 1, 32, 33])
def test_the_ends_of_a_listing(module, fill, count):
    names = fill(count)
    assert module.names("/d") == module.names("/d", room=1) == names
    assert module.readdir("/d", count).nentries == module.readdir("/d", count + 100).nentries == 0


def test_a_listing_longer_than_a_page_of_the_filer(module, fill):
    names = fill(1100)
    assert module.names("/d", room=77) == names


def test_a_listing_can_start_anywhere(module, fill):
    """As after seekdir, or a restart of the daemon."""
    names = fill(100)
    for index in (70, 5, 99, 0, 40):
        assert module.readdir("/d", index).entries[0].name.decode() == names[index]


@pytest.mark.parametrize("room", [1, 20, 32, 45])
def test_removing_what_was_listed_skips_nothing(module, fill, room):
    names = fill(100)
    lister = Lister(module)
    while batch := lister.more(room):
        for name in batch:
            module.unlink(f"/d/{name}")
    assert lister.seen == names
    module.rmdir("/d")


def test_names_that_were_removed_ahead_are_not_listed(module, fill):
    """The module would cache them as existing."""
    names = fill(100)
    lister = Lister(module)
    lister.more(10)
    module.unlink(f"/d/{names[10]}")
    module.unlink(f"/d/{names[50]}")
    module.rename(f"/d/{names[90]}", "/moved")
    assert lister.finish() == [name for at, name in enumerate(names) if at not in (10, 50, 90)]


def test_new_names_behind_the_lister_repeat_nothing(module, fill):
    names = fill(100)
    lister = Lister(module)
    while lister.more(20):
        module.put(f"/d/-{len(lister.seen)}")
    assert lister.seen == names


def test_a_new_listing_is_fresh(cluster, module, folder, fill):
    names = fill(50)
    Lister(module).more(40)
    cluster.filer.delete(f"{folder}/d/{names[0]}")
    cluster.filer.create(f"{folder}/d/new")
    assert module.names("/d", room=40) == stored_names(cluster, f"{folder}/d")


def test_an_abandoned_listing_does_not_mislead_a_later_one(module, fill):
    names = fill(70)
    Lister(module).more(10)
    module.readdir("/d")
    for name in names[:5]:
        module.unlink(f"/d/{name}")
    assert module.names("/d", room=32) == names[5:]


def test_listers_at_different_paces(module, fill):
    names = fill(200)
    with ThreadPoolExecutor(6) as pool:
        listings = pool.map(lambda room: module.names("/d", room), [3, 7, 31, 32, 64, 500])
        assert list(listings) == [names] * 6


def test_a_second_lister_does_not_make_a_remover_skip(module, fill):
    """`ls` in a folder that `rm -r` is emptying."""
    names = fill(150)
    rng = random.Random(1)
    remover = Lister(module)
    while batch := remover.more(40):
        for name in batch:
            module.unlink(f"/d/{name}")
        left = [name for name in names if name not in remover.seen]
        assert set(Lister(module).finish(rng.randint(10, 60))) == set(left)
    assert sorted(remover.seen) == names


def test_names_that_the_kernel_cannot_hold_are_left_out(cluster, filer_proxies, new_module, fill):
    """A filer takes longer names than Linux does if its max_file_name_length is raised."""
    def with_odd_names(_, forward):
        for body in forward():
            yield body
            reply = cluster.filer.rpc.schema.message_class(reply_type).FromString(body)
            name = reply.entry.name
            for suffix in ("/below", "x" * 300):
                reply.entry.name = name + suffix
                yield reply.SerializeToString()

    names = fill(40)
    reply_type = cluster.filer.rpc.schema.method("ListEntries").output_type
    proxy = filer_proxies(cluster)
    proxy.intercept("ListEntries", with_odd_names, once=False)
    assert new_module(filer=proxy.address).names("/d", room=7) == names
