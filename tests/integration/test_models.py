"""Seeded random operations, checked against a model and then through the filer after a vacuum.

For a long run, set MODEL_SEEDS to a count, and perhaps MODEL_FIRST_SEED. A failure names its seed.
"""

import os

import pytest

from file_model import FileExerciser
from harness import request, wait_until
from reading import MIB, assert_same, check_file
from tree_model import TreeExerciser
from writing import stored_names, vacuum_collection

FIRST_SEED = int(os.environ.get("MODEL_FIRST_SEED", 0))
SEEDS = range(FIRST_SEED, FIRST_SEED + int(os.environ.get("MODEL_SEEDS", 1)))

# Changes show within a second. The rest is for a loaded machine.
SECONDS_TO_SHOW = 20


@pytest.fixture
def collection(cluster, collection):
    """Dropped afterwards, so that a long run does not fill the disk."""
    yield collection
    request("GET", cluster.master.address, f"/col/delete?collection={collection}", check=False)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("chunk_size, largest, commit_often, steps", [
    pytest.param("64KiB", MIB // 8, True, 600, id="tiny"),
    pytest.param("64KiB", 2 * MIB, True, 600, id="small-chunks"),
    pytest.param("64KiB", 2 * MIB, False, 2000, id="small-chunks-rarely-committed"),
    pytest.param("4MiB", 10 * MIB, True, 300, id="large-chunks"),
    pytest.param("4MiB", 10 * MIB, False, 800, id="large-chunks-rarely-committed"),
])
def test_file_operations(cluster, new_mount, folder, collection, seed, chunk_size, largest,
                         commit_often, steps):
    mount = new_mount(cluster, "--root", folder, "--collection", collection,
                      "--chunk-size", chunk_size)
    with FileExerciser(mount / "file", f"{seed} {largest}", largest, commit_often) as exerciser:
        exerciser.run(steps)
    check_file(mount / "file", exerciser.expected)
    assert mount.stop() == 0

    vacuum_collection(cluster, collection)
    assert_same(cluster.filer.get(f"{folder}/file"), exerciser.expected, "the filer's copy")
    mount.start()
    check_file(mount / "file", exerciser.expected)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("turns, steps", [(30, 8), (6, 100)], ids=["short-turns", "long-turns"])
def test_tree_operations_from_two_mounts(cluster, new_mount, folder, collection, seed, turns,
                                         steps):
    mounts = [new_mount(cluster, "--root", folder, "--collection", collection) for _ in range(2)]
    tree = TreeExerciser(f"{seed} {turns}")
    for turn in range(turns):
        root = mounts[turn % 2].path
        wait_until(lambda: tree.check_metadata(root) or True, "the other mount's changes",
                   SECONDS_TO_SHOW, ignoring=(AssertionError, OSError))
        tree.check_contents(lambda path: (root / path).read_bytes())
        tree.take_turn(root, steps)
        tree.check_metadata(root)
    assert [mount.stop() for mount in mounts] == [0, 0]

    vacuum_collection(cluster, collection)
    for path in tree.folders():
        assert stored_names(cluster, str(folder / path)) == tree.children(path)
    tree.check_contents(lambda path: cluster.filer.get(f"{folder}/{path}"))
    mounts[0].start()
    tree.check_metadata(mounts[0].path)
    tree.check_contents(lambda path: (mounts[0].path / path).read_bytes())
