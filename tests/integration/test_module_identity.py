"""The module names files by path and caches them by number. Both must lead to the right one."""

import errno
import stat

import pytest

from harness import wait_until
from harness.module import MODULE_TIMEOUT
from harness.module_protocol import ROOT_INO, Op
from reading import assert_same, noise, raises_errno
from writing import needle_exists, stored_names


@pytest.fixture(params=["ours", "uploaded"])
def put(request, cluster, module, folder):
    """Makes a file. One that was uploaded over HTTP has no stored inode number."""
    def upload(path, data=b"data"):
        cluster.filer.put(folder + path, data)

    return module.put if request.param == "ours" else upload


def numbers(module, *paths):
    return [module.lookup(path).ino for path in paths]


def test_numbers_are_distinct_and_the_same_in_every_answer(module, put):
    module.mkdir("/d")
    module.symlink("/link", "a")
    for path in ("/a", "/b", "/d/a"):
        put(path)
    listed = [entry.attributes.ino for entry in module.readdir("/").entries]
    assert listed == numbers(module, "/a", "/b", "/d", "/link")
    assert len({*listed, *numbers(module, "/d/a")}) == 5


def test_a_number_follows_a_rename_and_the_old_name_gets_another(module, put):
    put("/a")
    [first] = numbers(module, "/a")
    module.rename("/a", "/b")
    assert numbers(module, "/b") == [first]
    put("/a")
    assert numbers(module, "/a") != [first] == numbers(module, "/b")


def test_numbers_below_a_renamed_folder_stay(module, put):
    module.mkdir("/old")
    put("/old/f")
    before = numbers(module, "/old", "/old/f")
    module.rename("/old", "/new")
    module.mkdir("/old")
    put("/old/f")
    assert numbers(module, "/new", "/new/f") == before
    assert not set(numbers(module, "/old", "/old/f")) & set(before)


def test_a_name_that_is_made_again_gets_a_new_number(module, put):
    put("/x")
    seen = numbers(module, "/x")
    module.unlink("/x")
    seen.append(module.put("/x").ino)
    module.unlink("/x")
    seen.append(module.mkdir("/x").ino)
    module.rmdir("/x")
    seen.append(module.mkdir("/x").ino)
    assert len(set(seen)) == 4


def test_another_client_replaces_a_file_by_a_folder(cluster, module, folder):
    cluster.filer.put(f"{folder}/x", b"file")
    file = module.lookup("/x")
    cluster.filer.delete(f"{folder}/x")
    cluster.filer.put(f"{folder}/x/inside", b"file")
    wait_until(lambda: stat.S_ISDIR(module.lookup("/x").mode), "the folder", MODULE_TIMEOUT,
               ignoring=(FileNotFoundError,))
    assert module.lookup("/x").ino != file.ino


def test_numbers_survive_changes_links_and_restarts(module, put):
    put("/a")
    put("/untouched")
    number, untouched = numbers(module, "/a", "/untouched")
    module.write("/a", b"changed")
    module.close("/a")
    module.rename("/a", "/b")
    module.link("/b", "/c")
    assert numbers(module, "/b", "/c") == [number, number]
    assert module.stop() == 0
    module.start()
    assert numbers(module, "/c", "/b", "/untouched") == [number, number, untouched]


def test_an_unlinked_file_stays_usable_for_its_writer(cluster, module, folder):
    module.mkdir("/d")
    module.create("/d/f")
    module.write("/d/f", b"before ")
    module.unlink("/d/f")
    module.write("/d/f", b"after", 7)
    module.flush("/d/f")
    assert module.read("/d/f") == b"before after"
    assert module.setattr("/d/f", size=6).ino == module.getattr("/d/f").ino == 0
    with raises_errno(errno.ENOENT):
        module.lookup("/d/f")
    assert module.names("/d") == []
    module.rmdir("/d")
    assert module.read("/d/f") == b"before" and module.names("/") == []
    module.close("/d/f")
    assert module.stop() == 0
    assert stored_names(cluster, folder) == []


def test_a_temporary_file_is_unlinked_before_its_first_write(module):
    module.create("/tmp")
    module.unlink("/tmp")
    module.write("/tmp", b"scratch")
    assert module.read("/tmp") == b"scratch"
    module.close("/tmp")
    assert module.names("/") == []


def test_an_unlinked_file_stays_readable_for_its_reader(cluster, module, folder):
    data = noise(8192)
    cluster.filer.put(f"{folder}/f", data)
    cluster.filer.put(f"{folder}/witness", data)
    assert module.read("/f", 0, 4096) == data[:4096]
    module.unlink("/f")
    wait_for_deletions(cluster, f"{folder}/witness")
    assert_same(module.read("/f", 4096, 4096), data[4096:])
    assert module.getattr("/f").ino == 0, "the module would take a link count of 0 for 1"


def wait_for_deletions(cluster, witness):
    """The filer frees needles in the order in which their files went."""
    [chunk] = cluster.filer.chunks(witness)
    cluster.filer.delete(witness)
    wait_until(lambda: not needle_exists(cluster, chunk), "the filer to delete needles")


def test_a_new_file_inherits_nothing_from_an_unlinked_one(cluster, module, folder):
    old = module.create("/f")
    module.write("/f", b"unflushed and unlinked")
    module.unlink("/f")
    new = module.create("/f")
    assert (new.size, module.read("/f")) == (0, b"") and new.ino != old.ino
    module.write("/f", b"new")
    module.close("/f")
    module.close("/f")
    assert module.stop() == 0
    assert cluster.filer.get(f"{folder}/f") == b"new" and stored_names(cluster, folder) == ["f"]


def test_unflushed_writes_of_a_replaced_file_stay_out_of_the_new_one(cluster, module, folder):
    module.create("/f")
    module.write("/f", b"unflushed and replaced")
    module.put("/new", b"new")
    module.rename("/new", "/f")
    assert module.read("/f") == b"new"
    module.close("/f")
    assert module.stop() == 0
    assert cluster.filer.get(f"{folder}/f") == b"new" and stored_names(cluster, folder) == ["f"]


@pytest.mark.parametrize("how", ["unlinked", "replaced", "renamed"])
def test_a_logger_stays_with_its_file_when_the_name_is_used_again(cluster, module, folder, how):
    module.create("/log")
    module.write("/log", b"the old ")
    if how == "replaced":
        module.put("/new")
        module.rename("/new", "/log")
    elif how == "unlinked":
        module.unlink("/log")
        module.create("/log")
    else:
        # After a push for its folder, a descriptor no longer follows a rename.
        module.device.pushes.clear()
        cluster.filer.put(f"{folder}/remote", b"x")
        wait_until(lambda: ROOT_INO in module.device.pushes, "the push", MODULE_TIMEOUT)
        module.rename("/log", "/log.1")
        module.create("/log")
    module.write("/log", b"new")
    module.write("/log", b"logger", 8)
    module.close("/log")
    module.write("/log", b" one", 3)
    module.close("/log")
    assert cluster.filer.get(f"{folder}/log") == b"new one"
    if how == "renamed":
        assert cluster.filer.get(f"{folder}/log.1") == b"the old logger"


def test_a_writer_that_follows_a_rename_takes_no_writes_from_the_old_name(cluster, module, folder):
    module.create("/log")
    module.write("/log", b"line 1\n")
    module.rename("/log", "/log.1")
    module.put("/log", b"line 2\n")
    module.write("/log", b"line 3\n", 7)
    module.close("/log")
    module.close("/log.1")
    assert module.get("/log") == cluster.filer.get(f"{folder}/log") == b"line 2\nline 3\n"
    assert cluster.filer.get(f"{folder}/log.1") == b"line 1\n"


def test_a_temporary_name_is_free_while_its_last_file_is_still_written(module):
    """As when a database prepares the next segment of its log."""
    module.create("/tmp")
    module.write("/tmp", b"body ", 7)
    module.write("/tmp", b"header ")
    module.rename("/tmp", "/segment")
    module.write("/segment", b"more", 12)
    module.put("/tmp", b"next")
    assert (module.get("/segment"), module.get("/tmp")) == (b"header body more", b"next")


def test_another_writers_close_does_not_send_a_logger_into_the_new_file(cluster, module, folder):
    module.create("/log")
    module.write("/log", b"old logger ")
    module.unlink("/log")
    module.create("/log")
    module.write("/log", b"new")
    module.write("/log", b"a", 11)
    module.close("/log")  # By the new file's writer, although the logger wrote last.
    with raises_errno(errno.ESTALE):
        module.write("/log", b"stray", 12)
    assert module.stop() == 0
    assert cluster.filer.get(f"{folder}/log") == b"new"


def test_a_removed_file_stays_readable_when_an_earlier_name_is_used_again(module):
    data = noise(8192)
    module.put("/tmp", data)
    module.rename("/tmp", "/job")
    module.unlink("/job")
    assert module.read("/job", 0, 4096) == data[:4096]
    module.put("/tmp", b"the next job")
    assert module.read("/job", 4096, 4096) == data[4096:]


def test_a_reader_does_not_go_on_in_the_file_that_replaced_its_own(cluster, module, folder):
    old, new = noise(8192), noise(8192, seed=1)
    cluster.filer.put(f"{folder}/f", old)
    assert module.read("/f", 0, 4096) == old[:4096]
    module.put("/new", new)
    module.rename("/new", "/f")
    with raises_errno(errno.ESTALE):
        module.read("/f", 4096, 4096)
    assert_same(module.read("/f", 0, 4096) + module.read("/f", 4096, 4096), new)


def test_a_replaced_files_reader_does_not_bar_others_for_ever(cluster, module, folder):
    """Such as one that reads an index at a fixed place."""
    new = noise(8192, seed=1)
    cluster.filer.put(f"{folder}/f", noise(8192))
    module.read("/f", 0, 4096)
    module.put("/new", new)
    module.rename("/new", "/f")
    assert wait_until(lambda: module.read("/f", 4096, 4096), "the read", MODULE_TIMEOUT,
                      ignoring=(OSError,)) == new[4096:]


def test_writes_that_could_be_for_either_file_are_refused(cluster, module, folder):
    module.create("/f")
    module.write("/f", b"out of", 100)
    module.write("/f", b"order")
    module.put("/new", b"precious")
    module.rename("/new", "/f")
    with raises_errno(errno.ESTALE):
        module.write("/f", b"x", 2)
    module.close("/f")
    assert cluster.filer.get(f"{folder}/f") == b"precious"
    module.write("/f", b"P")
    module.close("/f")
    assert cluster.filer.get(f"{folder}/f") == b"Precious"


def test_unlinking_the_opened_name_leaves_the_other_link_written(cluster, module, folder):
    module.put("/a")
    module.link("/a", "/b")
    module.write("/a", b"one ")
    module.unlink("/a")
    module.write("/a", b"two", 4)
    module.close("/a")
    assert cluster.filer.get(f"{folder}/b") == b"one two"


def test_writes_never_make_an_entry(cluster, module, folder):
    with pytest.raises(OSError):
        module.write("/never", b"data")
    with pytest.raises(OSError):
        module.read("/never")
    module.submit(Op.FLUSH, "/never").exception(MODULE_TIMEOUT)
    assert module.stop() == 0
    assert stored_names(cluster, folder) == []


@pytest.mark.parametrize("moved, new", [("/d/f", "/d/g"), ("/d", "/e")], ids=["file", "folder"])
@pytest.mark.parametrize("stale", [False, True], ids=["new path", "old path"])
def test_a_writer_goes_on_after_a_rename(cluster, module, folder, moved, new, stale):
    module.mkdir("/d")
    module.create("/d/f")
    module.write("/d/f", b"before ")
    module.rename(moved, new)
    now = "/d/f".replace(moved, new)
    used = "/d/f" if stale else now
    module.write(used, b"after", 7)
    assert module.read(used) == module.read(now) == b"before after"
    module.close(used)
    assert cluster.filer.get(folder + now) == b"before after"
    with raises_errno(errno.ENOENT):
        module.lookup("/d/f")


def test_an_old_path_follows_several_renames_until_it_is_used_again(cluster, module, folder):
    cluster.filer.put(f"{folder}/log", b"rotated")
    module.lookup("/log")
    module.rename("/log", "/log.1")
    module.rename("/log.1", "/log.2")
    assert module.read("/log") == b"rotated"
    module.put("/log", b"new")
    assert module.read("/log") == b"new" and module.get("/log.2") == b"rotated"


def test_another_client_can_take_a_vacated_name(cluster, module, folder):
    module.create("/a")
    module.write("/a", b"ours")
    module.rename("/a", "/b")
    cluster.filer.put(f"{folder}/a", b"theirs")
    assert module.get("/a") == b"theirs" and module.get("/b") == b"ours"


def test_a_writer_goes_on_after_another_client_renames(cluster, module, folder):
    module.create("/old")
    module.write("/old", b"before ")
    module.flush("/old")
    seen = len(module.device.pushes)
    cluster.filer.rename(f"{folder}/old", f"{folder}/new")
    wait_until(lambda: module.device.pushes[seen:], "a push", MODULE_TIMEOUT)
    module.write("/old", b"after", 7)
    module.close("/old")
    assert stored_names(cluster, folder) == ["new"]
    assert cluster.filer.get(f"{folder}/new") == b"before after"


def test_a_writer_learns_that_another_client_removed_its_file(cluster, module, folder):
    module.create("/f")
    cluster.filer.delete(f"{folder}/f")
    with pytest.raises(OSError):
        module.write("/f", b"lost")
        module.flush("/f")
    module.release("/f")
    assert stored_names(cluster, folder) == []
    module.put("/f", b"a fresh start")
