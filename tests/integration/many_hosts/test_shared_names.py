"""Changes to names behave as if they ran one at a time, whichever hosts make them."""

import errno
import itertools
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import request, wait_until, weed_version
from harness.filer_proxy import Refusal
from harness.racing import OK, on_each, outcome, together
from hosts import MOMENT, create_exclusively, rename_exclusively, write_and_sync
from place import append
from reading import opened
from versions import both_versions

pytestmark = both_versions

TURNS = 20

# Ways to make the name `new` if it is free. `made_by` says what each leaves there.
MAKERS = {
    "O_EXCL": lambda own, new: create_exclusively(new, own.name.encode()),
    "mkdir": lambda own, new: os.mkdir(new),
    "link": os.link,
    "symlink": lambda own, new: os.symlink(own.name, new),
    "RENAME_NOREPLACE": rename_exclusively,
}


def made_by(way, own):
    return None if way == "mkdir" else own.encode()


def filer_call(way):
    """The method that makes the name, and the name that it is about."""
    return ("AtomicRenameEntry", "own") if way == "RENAME_NOREPLACE" else ("CreateEntry", "new")


@pytest.mark.parametrize("ways", [*([way] * 4 for way in MAKERS), list(MAKERS)[1:]],
                         ids=[*MAKERS, "mixed"])
def test_a_race_for_a_name_has_one_winner(hosts, ways):
    owns = [f"own-{number}" for number in range(4)]
    hosts.make({"locks": None, **{f"{own}/{own}": own.encode() for own in owns}})
    for turn in range(TURNS):
        name = f"locks/{turn}"
        results = on_each(hosts.all, lambda number, host: MAKERS[ways[number]](
            host / owns[number] / owns[number], host / name))
        assert sorted(results) == ["EEXIST"] * 3 + [OK], f"in turn {turn}"
        way, own = ways[results.index(OK)], owns[results.index(OK)]
        assert hosts.stored("locks") == {name: made_by(way, own)}
        if way == "RENAME_NOREPLACE":
            os.rename(hosts.theirs / name, hosts.theirs / own / own)
        else:
            (os.rmdir if way == "mkdir" else os.unlink)(hosts.theirs / name)


@pytest.mark.parametrize("way", list(MAKERS)[:-1])
def test_a_name_has_one_maker_though_the_filer_looks_before_it_inserts(hosts, way):
    def insert_after_the_look(request, pause, forward):
        pause()
        if weed_version() >= (4, 29):  # which holds a lock from the one to the other
            return forward()
        request.o_excl = False
        return hosts.filer.rpc.call("CreateEntry", **{
            field.name: value for field, value in request.ListFields()}).SerializeToString()

    hosts.make({"a/ours": b"ours", "b/theirs": b"theirs"})
    results = hosts.meet("CreateEntry", "new",
                         lambda: MAKERS[way](hosts.ours / "a/ours", hosts.ours / "new"),
                         lambda: MAKERS[way](hosts.theirs / "b/theirs", hosts.theirs / "new"),
                         insert_after_the_look)
    assert sorted(results) == ["EEXIST", OK]
    assert hosts.stored()["new"] == made_by(way, "ours" if results[0] == OK else "theirs")


@pytest.mark.parametrize("way", MAKERS)
def test_a_rename_that_must_not_replace_meets_a_new_name(hosts, way):
    hosts.make({"ours": b"ours", "theirs": b"theirs"})
    results = hosts.meet("AtomicRenameEntry", "ours",
                         lambda: rename_exclusively(hosts.ours / "ours", hosts.ours / "new"),
                         lambda: MAKERS[way](hosts.theirs / "theirs", hosts.theirs / "new"))
    assert sorted(results) == ["EEXIST", OK]
    assert hosts.stored()["new"] == (b"ours" if results[0] == OK else made_by(way, "theirs"))


@pytest.mark.parametrize("rival", ["a mount", "an upload"])
def test_a_repeated_rename_that_must_not_replace_does_not(hosts, rival):
    def refuse(request, pause, forward):
        if rival == "an upload":
            hosts.filer.put(hosts.path("new"), b"theirs")
        pause()
        raise Refusal()

    def take_the_name():
        if rival == "a mount":
            create_exclusively(hosts.theirs / "new", b"theirs")

    hosts.make({"ours": b"ours"})
    results = hosts.meet("AtomicRenameEntry", "ours",
                         lambda: rename_exclusively(hosts.ours / "ours", hosts.ours / "new"),
                         take_the_name, refuse)
    assert (results, hosts.stored()) in [(("EEXIST", OK), {"ours": b"ours", "new": b"theirs"}),
                                         ((OK, "EEXIST"), {"new": b"ours"})]


@pytest.mark.parametrize("inbox", ["queue", "host-{}"], ids=["in place", "into own folders"])
def test_a_job_that_is_claimed_by_rename_has_one_owner(hosts, inbox):
    folders = dict.fromkeys(["queue", *(f"host-{number}" for number in range(4))])
    hosts.make(folders | {f"queue/{job}": b"job %d" % job for job in range(TURNS)})
    claimed = {}
    for job in range(TURNS):
        names = [f"{inbox.format(number)}/{job}.by-{number}" for number in range(4)]
        results = on_each(hosts.all, lambda number, host: os.rename(
            host / f"queue/{job}", host / names[number]))
        assert sorted(results) == ["ENOENT"] * 3 + [OK], f"for job {job}"
        claimed[names[results.index(OK)]] = b"job %d" % job
    assert hosts.stored() == folders | claimed


@pytest.mark.parametrize("rival", ["rename", "unlink"])
def test_the_old_name_of_a_half_renamed_file_is_not_to_be_had(hosts, rival):
    def break_off(request, pause, forward):
        entry = hosts.filer.lookup(hosts.path("job"))
        entry.name = "ours"
        hosts.filer.rpc.call("CreateEntry", directory=hosts.folder, entry=entry)
        pause()
        raise Refusal()

    def take():
        if rival == "rename":
            os.rename(hosts.theirs / "job", hosts.theirs / "theirs")
        else:
            os.unlink(hosts.theirs / "job")

    hosts.make({"job": b"data"})
    assert hosts.meet("AtomicRenameEntry", "job",
                      lambda: os.rename(hosts.ours / "job", hosts.ours / "ours"),
                      take, break_off) == (OK, "ENOENT")
    assert hosts.stored() == {"ours": b"data"}


@pytest.mark.parametrize("way", MAKERS)
def test_a_folder_is_not_removed_from_under_a_new_name(hosts, way):
    hosts.make({"own": b"own", "folder": None})
    results = hosts.meet(*filer_call(way),
                         lambda: MAKERS[way](hosts.ours / "own", hosts.ours / "folder/new"),
                         lambda: os.rmdir(hosts.theirs / "folder"))
    assert results in [(OK, "ENOTEMPTY"), ("ENOENT", OK)]
    if results[0] == OK:
        assert hosts.stored()["folder/new"] == made_by(way, "own")
    else:
        assert (hosts.stored(), hosts.orphans("folder")) == ({"own": b"own"}, [])


def test_of_rmdir_and_a_new_file_only_one_succeeds(hosts):
    writer, cleaner = hosts.all[:2]
    names = [str(turn) for turn in range(2 * TURNS)]
    hosts.make(dict.fromkeys(names))
    expected = {}
    for turn, name in enumerate(names):
        def clean():
            time.sleep(turn % 8 * 0.0005)
            os.rmdir(cleaner / name)

        assert (writer / name).is_dir() and (cleaner / name).is_dir()
        results = together([lambda: outcome((writer / name / "file").write_bytes, b"data"),
                            lambda: outcome(clean)])
        assert results in [[OK, "ENOTEMPTY"], ["ENOENT", OK]], f"in turn {turn}"
        if results[0] == OK:
            expected |= {name: None, f"{name}/file": b"data"}
    assert hosts.stored() == expected
    assert hosts.orphans(*(name for name in names if name not in expected)) == []


DEPTHS = pytest.mark.parametrize("below", ["", "/a/b"], ids=["inside", "two levels down"])


def check_moved(hosts, below, files):
    """Nothing is left of `old`, and these are the files in what has become of its folder."""
    stored = hosts.stored()
    assert [name for name in stored if name.startswith("old")] == []
    assert hosts.orphans("old", "old/a", "old/a/b") == []
    assert hosts.stored(f"moved{below}") == {
        f"moved{below}/{name}": data for name, data in files.items()}


@DEPTHS
@pytest.mark.parametrize("way", MAKERS)
def test_a_new_name_moves_with_its_folder(hosts, way, below):
    hosts.make({"own": b"own", f"old{below}": None})
    results = hosts.meet(*filer_call(way),
                         lambda: MAKERS[way](hosts.ours / "own", hosts.ours / f"old{below}/new"),
                         lambda: os.rename(hosts.theirs / "old", hosts.theirs / "moved"))
    assert results in [(OK, OK), ("ENOENT", OK)]
    check_moved(hosts, below, {"new": made_by(way, "own")} if results[0] == OK else {})


@DEPTHS
def test_a_commit_moves_with_its_folder(hosts, below):
    hosts.make({f"old{below}/log": b"one\n"})
    assert hosts.meet("UpdateEntry", "log",
                      lambda: append(hosts.ours / f"old{below}/log", b"two\n"),
                      lambda: os.rename(hosts.theirs / "old", hosts.theirs / "moved")) == (OK, OK)
    check_moved(hosts, below, {"log": b"one\ntwo\n"})


@DEPTHS
def test_a_host_that_works_in_a_folder_follows_its_renames(hosts, below):
    """The other files make each rename last, and the worker's sort before and after them."""
    files = {f"m{number}": b"idle" for number in range(20)}
    for name, data in files.items():
        hosts.filer.create(hosts.path(f"old{below}/{name}"), content=data)
    hosts.make({f"old{below}/log": b""})
    files["log"] = b""
    names = ["old", *(f"step-{turn}" for turn in range(8)), "moved"]
    mover, done = hosts.all[0], threading.Event()

    def move():
        try:
            for old, new in itertools.pairwise(names):
                os.rename(mover / old, mover / new)
                time.sleep(0.02)
        finally:
            done.set()

    def write():
        while not done.is_set():
            line = b"%d\n" % len(files["log"])
            write_and_sync(log, line)
            files["log"] += line

    def made(name):
        """A call into the folder gives ESTALE until the host has heard where that has gone."""
        try:
            descriptor = os.open(name, os.O_WRONLY | os.O_CREAT, dir_fd=folder)
        except OSError as error:
            assert error.errno == errno.ESTALE
            return False
        with open(descriptor, "wb") as file:
            return file.write(b"made")

    def create():
        for number in itertools.takewhile(lambda _: not done.is_set(), itertools.count()):
            name = f"{'az'[number % 2]}{number}"
            wait_until(lambda: made(name), "news of the folder's rename")
            files[name] = b"made"

    with opened(hosts.all[1] / f"old{below}/log", os.O_WRONLY | os.O_APPEND) as log, \
            opened(hosts.all[2] / f"old{below}") as folder:
        together([move, write, create])
    check_moved(hosts, below, files)
    assert hosts.orphans(*(name + part for name in names[:-1] for part in ("", "/a", "/a/b"))) == []


def test_a_rename_does_not_bring_back_a_folder_that_has_moved(hosts):
    """The folder moves before the first lookup that the rename makes, then the second, and so on.

    Each lookup is held for long enough that the news of the move arrives first.
    """
    for held in itertools.count():
        root = f"{held}"
        ours, theirs = hosts.ours / root, hosts.theirs / root
        hosts.make({f"{root}/file": b"data", f"{root}/old": None})
        lookups, moves = itertools.count(), []

        def hold(lookup, forward):
            if lookup.directory.startswith(hosts.path(root)) and next(lookups) == held:
                moves.append(thread.submit(os.rename, theirs / "old", theirs / "moved"))
                time.sleep(MOMENT)
            return forward()

        with ThreadPoolExecutor(1) as thread, opened(ours / "old") as folder:
            (ours / "file").stat()
            hosts.proxy.intercept("LookupDirectoryEntry", hold, once=False)
            try:
                result = outcome(lambda: os.rename(ours / "file", "file", dst_dir_fd=folder))
            finally:
                hosts.proxy.heal()
        if not moves:
            break
        moves[0].result()
        assert (result, hosts.stored(root), hosts.orphans(f"{root}/old")) == (
            OK, {f"{root}/moved": None, f"{root}/moved/file": b"data"}, []), f"at lookup {held}"
    assert held > 0


def check_one_is_in_the_other(hosts, root, below, results):
    assert sorted(results) in (["ENOENT", OK], ["EINVAL", OK])
    inner, outer = ("left", "right") if results[0] == OK else ("right", "left")
    assert {name: data for name, data in hosts.stored(root).items() if data} == {
        f"{root}/{outer}{below}/file": outer.encode(),
        f"{root}/{outer}{below}/{inner}{below}/file": inner.encode()}
    assert not (hosts.all[-1] / root / inner).exists()
    assert hosts.orphans(f"{root}/{inner}", f"{root}/{inner}{below}") == []


def crossing_renames(hosts, root, below, first, second):
    hosts.make({f"{root}/{side}{below}/file": side.encode() for side in ("left", "right")})
    return (lambda: os.rename(first / root / "left", first / root / f"right{below}/left"),
            lambda: os.rename(second / root / "right", second / root / f"left{below}/right"))


@DEPTHS
def test_two_folders_cannot_move_into_each_other(hosts, below):
    renames = crossing_renames(hosts, "held", below, hosts.ours, hosts.theirs)
    check_one_is_in_the_other(hosts, "held", below,
                              hosts.meet("AtomicRenameEntry", "left", *renames))
    for root in map(str, range(5)):
        renames = crossing_renames(hosts, root, below, *hosts.all[:2])
        check_one_is_in_the_other(hosts, root, below,
                                  on_each(renames, lambda _, rename: rename()))


@pytest.mark.parametrize("error", ["ENOTEMPTY", "EXDEV"])
def test_a_rename_that_fails_changes_nothing(hosts, collection, error):
    hosts.make({"source": None, "full/file": b""})
    target = hosts.theirs / "full"
    if error == "EXDEV":
        request("PUT", hosts.cluster.s3_address, f"/{collection}")
        target = hosts.mounts[0] / f"/buckets/{collection}/target"
    before = hosts.filer.lookup(hosts.path("source"))
    assert outcome(os.rename, hosts.theirs / "source", target) == error
    assert hosts.filer.lookup(hosts.path("source")) == before


@pytest.mark.parametrize("flag, expected", [(os.O_APPEND, b"theirs+"), (os.O_TRUNC, b"+")])
def test_an_open_that_loses_two_races_for_the_name_still_succeeds(hosts, flag, expected):
    """The kernel repeats it only once. The other client takes no lock, so that it can cut in."""
    path = hosts.path("log")

    def cut_in(_, forward):
        hosts.filer.create(path, [hosts.filer.upload(b"theirs")], mode=0o666)
        answer = forward()
        if len(hosts.proxy.requests("CreateEntry")) == creates_before + 1:
            hosts.filer.delete(path)
        return answer

    creates_before = len(hosts.proxy.requests("CreateEntry"))
    hosts.proxy.intercept("CreateEntry", cut_in, "log", once=False)
    try:
        with opened(hosts.ours / "log", os.O_WRONLY | os.O_CREAT | flag) as descriptor:
            os.write(descriptor, b"+")
    finally:
        hosts.proxy.heal()
    assert len(hosts.proxy.requests("CreateEntry")) == creates_before + 2
    assert hosts.stored() == {"log": expected}


def test_a_hard_link_whose_rename_is_cut_off_is_counted_once(hosts):
    hosts.make({"old": b"data"})
    os.link(hosts.theirs / "old", hosts.theirs / "other")
    renames_before = len(hosts.proxy.requests("AtomicRenameEntry"))
    hosts.proxy.halve_rename("old")
    hosts.proxy.drop_answer("UpdateEntry", "new")
    os.rename(hosts.ours / "old", hosts.ours / "new")
    assert len(hosts.proxy.requests("AtomicRenameEntry")) == renames_before + 1
    assert hosts.stored() == {"new": b"data", "other": b"data"}
    assert hosts.filer.lookup(hosts.path("other")).hard_link_counter == 2
