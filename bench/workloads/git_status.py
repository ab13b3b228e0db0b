"""git status in a checkout that was made on the mount, and in which little has changed."""

import time
from pathlib import Path

from harness.mount import FuseProcess
from scripts.support.console import step

from ..datasets import SmallFiles
from ..load import timed_command
from ..report import Row, times, versus
from ..rig import Rig, Workload

_PAUSE_SECONDS = 3
_CONFIG = """
[safe]
directory = *
[user]
name = Bench
email = bench@example.invalid
[core]
fileMode = false
[gc]
auto = 0
"""


def measure(rig: Rig) -> list[Row]:
    site = rig.shared.site
    files = SmallFiles("/checkout", rig.count(10_000), 1)
    changed = files.jobs()[-1].name
    config = rig.directory / "config"
    config.write_text(_CONFIG)

    def git(tree: Path, *words: str, index: str = "index") -> tuple[float, bytes]:
        return timed_command(["git", "-C", tree, *words], env={
            "GIT_CONFIG_GLOBAL": str(config), "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_DIR": ".git", "GIT_INDEX_FILE": f".git/{index}"})

    def git_through(mount: FuseProcess, *words: str) -> tuple[float, bytes]:
        # An index holds inode numbers and times, which differ between the clients.
        return git(mount / files.path, *words, index=f"index-{type(mount).__name__}")

    def status(mount: FuseProcess) -> float:
        seconds, output = git_through(mount, "status", "--porcelain")
        if output.decode() != f" M {changed}\n?? untracked\n":
            raise RuntimeError(f"git status is wrong about {files.path}: {output[:200]!r}")
        return files.count / seconds

    def trial(mount: FuseProcess) -> tuple[float, float]:
        cold = status(mount)
        time.sleep(_PAUSE_SECONDS * rig.scale)
        return cold, status(mount)

    with step(f"Storing a repository of {files}"):
        tree = rig.directory / "tree"
        files.write_to(tree)
        for words in (["init", "--template="], ["add", "."], ["commit", "--message=Files"],
                      ["repack", "-ad"]):
            git(tree, *words)
        (tree / changed).write_text("changed\n")
        (tree / "untracked").write_text("new\n")
        site.store([(f"{files.path}/{path.relative_to(tree)}", path.stat().st_size,
                     [path.read_bytes()]) for path in tree.rglob("*") if path.is_file()])
        time.sleep(1)  # git reads any file that is as young as its index.
    for client in (site.ours, site.theirs):
        with step(f"Making an index: {client.name}"), client.fresh(rig.directory) as mount:
            git_through(mount, "reset", "--refresh")

    ours, theirs = rig.compare(site, trial)
    our_cold, our_again = zip(*ours)
    their_cold, their_again = zip(*theirs)
    return [
        versus(f"Cold git status in {files.count:,} files", our_cold, their_cold, "files/s",
               times(1.5)),
        versus("git status again, seconds later", our_again, their_again, "files/s", times(1.5)),
    ]


WORKLOAD = Workload("git status in 10,000 files, cold and three seconds later", measure,
                    package_groups=("test",))
