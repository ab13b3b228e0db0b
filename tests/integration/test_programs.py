"""Real programs, each of which checks its own work."""

import json
import os
import subprocess

import pytest

from reading import KIB, MIB, noise, prose

# The user's own settings must not change what these programs do.
ENVIRONMENT = {
    "PATH": os.environ["PATH"], "LC_ALL": "C", "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_AUTHOR_NAME": "test", "GIT_AUTHOR_EMAIL": "test@example.invalid",
    "GIT_COMMITTER_NAME": "test", "GIT_COMMITTER_EMAIL": "test@example.invalid",
}


def run(at, *command):
    result = subprocess.run(command, cwd=at, env=ENVIRONMENT, stdin=subprocess.DEVNULL,
                            capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("job", [
    "--rw=write --bs=1m --size=64m",
    "--rw=randwrite --bs=4k --size=16m",
    "--rw=randwrite --bsrange=4k-256k --size=16m --direct=1 --numjobs=2 --fsync=32",
    "--rw=randwrite --bs=16k --size=8m --ioengine=mmap",
], ids=["sequential", "random", "random-direct", "random-mapped"])
def test_fio(here, remounted, job):
    def fio(at, *flags):
        report = run(at, "fio", "--name=job", "--verify=crc32c", "--verify_state_save=0",
                     "--output-format=json", "--group_reporting", *job.split(), *flags)
        return json.loads(report[report.index("{"):])["jobs"][0]

    first = fio(here)
    assert first["read"]["io_bytes"] == first["write"]["io_bytes"] >= 8 * MIB
    assert fio(remounted(), "--verify_only")["read"]["io_bytes"] == first["write"]["io_bytes"]


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_sqlite(here, remounted, journal):
    batch = ("insert into t(body) select randomblob(700) from generate_series(1, 200);"
             "update t set body = randomblob(900) where id % 17 = 0;")
    assert run(here, "sqlite3", "-bail", "db", f"pragma journal_mode={journal};",
               "create table t(id integer primary key, body); create index i on t(body);",
               batch * 10, "begin; delete from t; rollback;",
               "delete from t where id % 4 = 0; vacuum;") == f"{journal}\n"
    for at in (here, remounted()):
        assert run(at, "sqlite3", "db",
                   "pragma integrity_check; select count(*) from t;") == "ok\n1500\n"


def test_git(here, remounted, tmp_path):
    origin = tmp_path / "origin"
    run(tmp_path, "git", "init", origin)
    (origin / "link").symlink_to("0/0.txt")
    for commit in range(5):
        (origin / str(commit)).mkdir()
        for index in range(20):
            (origin / f"{commit}/{index}.txt").write_bytes(prose(1000 * index + commit))
        (origin / "program").write_bytes(noise(200 * KIB, commit))
        (origin / "program").chmod(0o755)
        run(origin, "git", "add", ".")
        run(origin, "git", "commit", "-m", f"Step {commit}")

    clone = here / "clone"
    run(here, "git", "clone", origin.as_uri(), clone)
    run(clone, "git", "checkout", "-b", "side", "HEAD~3")
    (clone / "new").write_text("new")
    run(clone, "git", "add", "new")
    run(clone, "git", "commit", "-m", "Add a file")
    run(clone, "git", "rebase", "origin/HEAD")
    run(clone, "git", "gc", "--aggressive", "--prune=now")
    for at in (clone, remounted() / "clone"):
        # This trusts the index's times and inode numbers, and does not compare contents.
        run(at, "git", "diff-files", "--exit-code")
        run(at, "git", "fsck", "--full", "--strict")
        assert run(at, "git", "status", "--porcelain") == ""
        assert run(at, "git", "rev-list", "--count", "HEAD") == "6\n"


def test_rsync_copies_nothing_the_second_time(here, remounted, tmp_path):
    source = tmp_path / "source"
    for index in range(60):
        path = source / f"{index % 3}/{index % 4}/file {index}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(noise(index ** 3))
        path.chmod([0o644, 0o600, 0o755][index % 3])
        os.setxattr(path, "user.index", b"%d" % index)
        if index % 10 == 0:
            os.link(path, source / f"link {index}")
    os.setxattr(source / "0", "user.folder", b"yes")
    (source / "symlink").symlink_to("0/0")
    os.mkfifo(source / "fifo")

    def rsync(target, *flags):
        return run(source, "rsync", "-aHX", "--itemize-changes", "--modify-window=-1", *flags,
                   "./", f"{target}/copy/")

    assert rsync(here).count(">f") == 60
    assert rsync(here) == ""
    assert rsync(remounted(), "--checksum", "--delete") == ""


def test_make_rebuilds_only_what_has_changed(here, remounted):
    (here / "Makefile").write_text("all: a.out b.out\n\t@cat $^ > $@; echo $@\n"
                                   "%.out: %.in\n\t@cp $< $@; echo $@\n")
    for name in ("a.in", "b.in"):
        (here / name).write_text("old ")
    assert run(here, "make").split() == ["a.out", "b.out", "all"]
    run(here, "make", "--question")
    (here / "b.in").write_text("new ")
    assert run(here, "make").split() == ["b.out", "all"]
    assert (here / "all").read_text() == "old new "
    run(remounted(), "make", "--question")
