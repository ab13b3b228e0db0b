"""Programs on a mount of the real seaweedvfs module."""

import ctypes
import errno
import fcntl
import json
import mmap
import os
import shutil
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from conftest import PATIENT_MOUNT
from harness import request, wait_until
from harness.module import MODULE_TIMEOUT, ModuleDaemon
from kernel_module import loaded, mounted, needs_module, run
from traffic import KIB, MIB, noise, store

pytestmark = needs_module

DISTRIBUTED = ("--distributed-locks", "--lock-lease", "5m")
TEXT = noise(256 * KIB).hex().encode()


@pytest.fixture(scope="module")
def host(cluster, exporter, tmp_path_factory):
    """Gives the daemon and its mount. Starting is slow, so both stay until the flags change."""
    with ExitStack() as stack:
        current = None

        def with_flags(flags):
            nonlocal current
            if current and current.flags == flags and current.daemon.running:
                return current
            current = None
            stack.close()
            home = tmp_path_factory.mktemp("module")
            stack.enter_context(loaded(f"distributed_locks={int('--distributed-locks' in flags)}"))
            daemon = stack.enter_context(ModuleDaemon(cluster, home, *PATIENT_MOUNT, *flags))
            stack.callback(expect_clean_stop, daemon)
            current = SimpleNamespace(flags=flags, daemon=daemon,
                                      root=stack.enter_context(mounted(home / "mount")))
            return current

        yield with_flags


@pytest.fixture
def serve(host, folder):
    """`path` is `folder` in the mount, made and empty."""
    def start(*flags):
        served = host(flags)
        path = served.root / folder[1:]
        path.mkdir()
        return SimpleNamespace(daemon=served.daemon, path=path)

    return start


def expect_clean_stop(daemon):
    assert daemon.stop() == 0


@pytest.fixture
def module(serve):
    return serve()


@pytest.fixture
def here(module):
    return module.path


@contextmanager
def frozen(server):
    server.freeze()
    try:
        yield
    finally:
        server.thaw()


def outcome(call, *arguments):
    """The name of the errno, or "ok"."""
    try:
        call(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]
    return "ok"


def eventually(probe, what):
    """Sooner than the module's attributes expire, so it takes a push."""
    return wait_until(probe, what, MODULE_TIMEOUT - 10, ignoring=(FileNotFoundError,))


def forget_caches():
    Path("/proc/sys/vm/drop_caches").write_text("2")


def test_a_read_goes_by_rdma(cluster, module, folder, watch):
    data, chunks = store(cluster, f"{folder}/f", 24 * MIB + 5, maxMB=2)
    with watch(module.daemon) as traffic:
        assert (module.path / "f").read_bytes() == data
    traffic.assert_rdma(chunks)


def test_what_was_written_is_read_back_by_rdma(cluster, module, folder, watch):
    data = noise(9 * MIB)
    (module.path / "f").write_bytes(data)
    assert cluster.filer.get(f"{folder}/f") == data
    with watch(module.daemon) as traffic:
        assert (module.path / "f").read_bytes() == data
    traffic.assert_rdma(cluster.filer.chunks(f"{folder}/f"))


def test_gzip_falls_back_to_http(cluster, module, folder, watch):
    cluster.filer.put(f"{folder}/f.txt", TEXT, {"Content-Type": "text/plain"})
    with watch(module.daemon) as traffic:
        assert (module.path / "f.txt").read_bytes() == TEXT
    traffic.assert_http(cluster.filer.chunks(f"{folder}/f.txt"), "gzip")


def describe(root):
    """All that a faithful copy keeps."""
    def facts(path):
        status = path.lstat()
        content = (path.readlink() if path.is_symlink() else None if not path.is_file() else
                   (path.read_bytes(), status.st_nlink))
        return status.st_mode, status.st_uid, status.st_gid, status.st_mtime_ns, content

    return {path.relative_to(root): facts(path) for path in root.rglob("*")}


def hidden_names(cluster):
    reply = request("GET", cluster.filer.address, "/?namePattern=.sw-rdma-open.*", None,
                    {"Accept": "application/json"})
    return json.loads(reply.body)["Entries"]


@pytest.mark.time_limit(900)
def test_cp_tar_and_rm(cluster, here, tmp_path):
    source = tmp_path / "source"
    (source / "many").mkdir(parents=True)
    for number in range(200):  # Names this long take several getdents calls.
        (source / f"many/{number:0250}").write_bytes(noise(number) if number % 10 == 0 else b"")
    (source / "large").write_bytes(noise(5 * MIB))
    with (source / "sparse").open("wb") as file:
        file.seek(MIB)
        file.write(b"after a hole")
    os.link(source / "large", source / "link")
    (source / "symlink").symlink_to("large")
    os.chown(source / "large", 12, 34)
    os.setxattr(source / "large", "user.colour", b"green")
    expected = describe(source)

    run("cp", "-a", source, here / "copy")
    forget_caches()
    assert describe(here / "copy") == expected
    assert os.getxattr(here / "copy/link", "user.colour") == b"green"
    run("tar", "--format=posix", "-cf", "archive", "copy", cwd=here)
    run("tar", "-xf", here / "archive", cwd=tmp_path)
    assert describe(tmp_path / "copy") == expected
    run("rm", "-r", here / "copy")
    assert os.listdir(here) == ["archive"]
    assert hidden_names(cluster)
    wait_until(lambda: not hidden_names(cluster), "the hidden names of removed files to go")


def test_removing_while_listing_skips_nothing(here):
    (here / "d").mkdir()
    for number in range(150):
        os.mknod(here / f"d/{number:0250}")
    with os.scandir(here / "d") as entries:
        for entry in entries:
            os.unlink(entry)
    (here / "d").rmdir()
    assert os.listdir(here) == []


def test_git(here):
    def git(*arguments):
        return run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", *arguments,
                   cwd=here)

    git("init", "--template=", "-b", "main")
    for version in ("one", "two"):
        (here / "file").write_text(version)
        git("add", "file")
        git("commit", "-m", version)
    git("repack", "-ad")
    git("checkout", "HEAD~")
    git("fsck", "--strict")
    assert (here / "file").read_text() == "one" and git("status", "--porcelain") == ""


def test_a_program_runs_from_the_mount(here):
    shutil.copy(shutil.which("echo"), here)
    assert run(here / "echo", "hello") == "hello\n"


def test_appends_are_kept_while_others_look(cluster, here, folder):
    def append(letter):
        with (here / "log").open("ab", buffering=0) as file:
            for _ in range(30):
                file.write(letter * 9 + b"\n")
                os.listdir(here)
                (here / "log").chmod(0o644)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(append, [b"a", b"b"]))
    assert sorted(cluster.filer.get(f"{folder}/log").split()) == [b"a" * 9] * 30 + [b"b" * 9] * 30


def read_unless_stale(path):
    """An open that comes before the push gets the file that has been replaced."""
    try:
        return path.read_bytes()
    except OSError as error:
        if error.errno != errno.ESTALE:
            raise
        return None


@pytest.mark.parametrize("suffix", ["-f", "/f"], ids=["root", "below"])
def test_remote_changes_are_seen(cluster, here, folder, suffix):
    path, remote = Path(f"{here}{suffix}"), f"{folder}{suffix}"
    assert not path.exists()
    for content in (b"one", b"two", b"a longer one", b"1"):
        cluster.filer.put(remote, content)
        eventually(lambda: read_unless_stale(path) == content, content)
    cluster.filer.delete(remote)
    eventually(lambda: not path.exists(), "the removal")


def test_an_open_file_sees_a_fuse_mounts_changes(here, mount, folder):
    (here / "f").write_bytes(b"old")
    with (here / "f").open("rb", buffering=0) as file:
        assert file.read() == b"old"
        with (mount / f"{folder}/f").open("r+b") as remote:
            remote.write(b"new and longer")
        eventually(lambda: os.fstat(file.fileno()).st_size == 14, "the new size")
        assert os.pread(file.fileno(), 100, 0) == b"new and longer"
    (mount / f"{folder}/f").rename(mount / f"{folder}/g")
    eventually(lambda: not (here / "f").exists(), "the rename")
    assert (here / "g").read_bytes() == b"new and longer"


def test_an_open_file_that_shrank_gives_no_zeros(cluster, here, mount, folder):
    (here / "f").write_bytes(b"short" * 16 * KIB)
    with (here / "f").open("rb", buffering=0) as file:
        assert not (here / "later").exists()
        os.truncate(mount / f"{folder}/f", 5)
        cluster.filer.put(f"{folder}/later", b"x")
        eventually((here / "later").exists, "the push")
        assert outcome(os.pread, file.fileno(), KIB, 32 * KIB) == "ESTALE"
        eventually(lambda: os.fstat(file.fileno()).st_size == 5, "the new size")
        assert file.read() == b"short"


def test_a_rotated_log_and_its_successor_stay_apart(cluster, here, folder):
    with (here / "log").open("wb", buffering=0) as old:
        old.write(b"before ")
        (here / "log").rename(here / "log.1")
        (here / "log").write_bytes(b"new")
        old.write(b"after")
    for name, expected in [("log", b"new"), ("log.1", b"before after")]:
        assert (here / name).read_bytes() == cluster.filer.get(f"{folder}/{name}") == expected


def test_a_descriptor_that_keeps_its_old_path(cluster, here, folder):
    """A push for the folder detaches the open name, so the rename does not move it."""
    with (here / "old").open("wb", buffering=0) as file:
        file.write(b"before ")
        assert not (here / "remote").exists()
        cluster.filer.put(f"{folder}/remote", b"x")
        eventually((here / "remote").exists, "the push")
        (here / "old").rename(here / "new")
        file.write(b"after")
    assert cluster.filer.get(f"{folder}/new") == b"before after"
    assert sorted(os.listdir(here)) == ["new", "remote"]


def test_an_unlinked_file_serves_its_writer(here):
    data = noise(5 * MIB)
    with (here / "f").open("w+b", buffering=0) as file:
        (here / "f").unlink()
        file.write(data)
        os.fsync(file)
        file.truncate(MIB)
        assert os.pread(file.fileno(), 2 * MIB, 0) == data[:MIB]
        assert os.fstat(file.fileno()).st_size == MIB and os.listdir(here) == []


def test_an_unlinked_file_serves_its_reader(cluster, here, folder):
    data, _ = store(cluster, f"{folder}/f", 16 * MIB)
    with (here / "f").open("rb") as file:
        start = file.read(4 * KIB)
        (here / "f").unlink()
        assert start + file.read() == data


def test_close_and_fsync_fail_after_a_crash(cluster, module, folder):
    flushed, synced, closed = (os.open(module.path / name, os.O_CREAT | os.O_WRONLY)
                               for name in ("flushed", "synced", "closed"))
    os.write(flushed, b"safe")
    os.fsync(flushed)
    with frozen(cluster.volume):
        os.write(synced, b"lost")
        os.write(closed, b"lost")
        module.daemon.kill()
    away = outcome(os.listdir, module.path)
    module.daemon.start()
    assert [outcome(os.fsync, synced), outcome(os.close, synced), outcome(os.close, closed),
            outcome(os.close, flushed), away] == ["EIO", "EIO", "EIO", "ok", "ENOTCONN"]
    (module.path / "closed").write_bytes(b"second try")
    assert cluster.filer.get(f"{folder}/closed") == b"second try"
    assert (module.path / "flushed").read_bytes() == b"safe"


def test_a_mount_and_its_open_files_survive_an_orderly_restart(cluster, module, folder):
    with (module.path / "f").open("w+b", buffering=0) as file:
        file.write(b"before ")
        number = os.fstat(file.fileno()).st_ino
        assert module.daemon.stop() == 0
        module.daemon.start()
        file.write(b"after")
    assert cluster.filer.get(f"{folder}/f") == b"before after"
    assert (module.path / "f").stat().st_ino == number


def test_a_second_daemon_is_refused(cluster, module, tmp_path):
    second = ModuleDaemon(cluster, tmp_path / "second")
    second.spawn()
    assert second.wait() == 1 and second.log_lines("/dev/seaweedvfs")
    assert os.listdir(module.path) == []


def test_a_hung_filer_gives_errors_before_the_module_gives_up(cluster, module, here):
    """With the default --retry-time."""
    (here / "changed").touch()
    calls = {"lookup": (os.stat, here / "missing"), "chmod": (os.chmod, here / "changed", 0o600)}
    for name in ("a", "b", "c"):  # The kernel lets only one change of a folder through at a time.
        (here / name).mkdir()
        (here / name / "f").touch()
    calls |= {"mkdir": (os.mkdir, here / "a/new"), "unlink": (os.unlink, here / "b/f"),
              "rename": (os.rename, here / "c/f", here / "c/g")}
    mark = module.daemon.log_mark()
    with frozen(cluster.filer_server), ThreadPoolExecutor(len(calls)) as pool:
        outcomes = dict(zip(calls, pool.map(lambda call: outcome(*call), calls.values())))
    assert set(outcomes.values()) <= {"EIO", "ETIMEDOUT"}, outcomes
    # Each ETIMEDOUT must be the daemon's answer, and not the module's own.
    assert list(outcomes.values()).count("ETIMEDOUT") == len(
        module.daemon.log_lines("gave up on a request", mark))


def libc(name, *arguments):
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments) != 0:
        raise OSError(ctypes.get_errno(), name)


def test_what_the_module_refuses(here, tmp_path):
    """docs/kernel-module.md lists these."""
    for name in ("f", "g"):
        (here / name).write_bytes(noise(8 * KIB))
    with ExitStack() as stack:
        def opened(path, flags):
            stack.callback(os.close, descriptor := os.open(path, flags))
            return descriptor

        def rename(flags):
            libc("renameat2", folder, b"f", folder, b"g", flags)

        def mapping(descriptor, access):
            mmap.mmap(descriptor, 0, access=access).close()

        writable, readable = opened(here / "f", os.O_RDWR), opened(here / "g", os.O_RDONLY)
        folder, local = opened(here, os.O_RDONLY), opened(tmp_path / "l", os.O_CREAT | os.O_RDWR)
        os.write(local, b"local")
        pipe = os.pipe()
        for end in pipe:
            stack.callback(os.close, end)
        outcomes = {
            "O_DIRECT": outcome(opened, here / "f", os.O_RDONLY | os.O_DIRECT),
            "O_TMPFILE": outcome(opened, here, os.O_RDWR | os.O_TMPFILE),
            "shared writable mmap": outcome(mapping, writable, mmap.ACCESS_WRITE),
            "shared mmap, writable descriptor": outcome(mapping, writable, mmap.ACCESS_READ),
            "shared mmap, read-only descriptor": outcome(mapping, readable, mmap.ACCESS_READ),
            "private mmap": outcome(mapping, writable, mmap.ACCESS_COPY),
            "fallocate": outcome(libc, "fallocate", writable, 0, ctypes.c_long(0),
                                 ctypes.c_long(MIB)),
            "posix_fallocate": outcome(os.posix_fallocate, writable, 0, 16 * KIB),
            "sendfile from": outcome(os.sendfile, local, readable, 0, 1),
            "sendfile to": outcome(os.sendfile, writable, local, 0, 1),
            "splice": outcome(os.splice, readable, pipe[1], 1),
            "copy_file_range": outcome(os.copy_file_range, readable, writable, 1),
            "fsync of a folder": outcome(os.fsync, folder),
            "RENAME_NOREPLACE": outcome(rename, 1),
            "RENAME_EXCHANGE": outcome(rename, 2),
        }
    assert outcomes == {
        "O_DIRECT": "EINVAL", "O_TMPFILE": "ENOTSUP", "shared writable mmap": "EINVAL",
        "shared mmap, writable descriptor": "EINVAL", "shared mmap, read-only descriptor": "ok",
        "private mmap": "ok", "fallocate": "ENOTSUP", "posix_fallocate": "ok",
        "sendfile from": "EINVAL", "sendfile to": "EINVAL", "splice": "EINVAL",
        "copy_file_range": "EINVAL", "fsync of a folder": "EINVAL", "RENAME_NOREPLACE": "EEXIST",
        "RENAME_EXCHANGE": "EINVAL"}


def test_what_the_module_keeps_from_the_daemon(cluster, here, folder):
    """docs/kernel-module.md lists these too."""
    descriptor = os.open(here / "sync", os.O_CREAT | os.O_WRONLY | os.O_SYNC)
    with frozen(cluster.volume):
        os.write(descriptor, b"not stored yet")
        assert cluster.filer.chunks(f"{folder}/sync") == []
    os.close(descriptor)
    (here / "f").write_bytes(noise(MIB))
    assert (here / "f").stat().st_blocks == 0
    with (here / "f").open("rb") as file:
        assert os.lseek(file.fileno(), 0, os.SEEK_HOLE) == MIB
    os.mkfifo(here / "fifo", 0o600)
    (here / "fifo").chmod(0o666)
    forget_caches()
    assert (here / "fifo").stat().st_mode == stat.S_IFIFO | 0o600


def test_a_remote_change_detaches_a_mount_inside(cluster, here, folder):
    (here / "inner").mkdir()
    run("mount", "--types", "tmpfs", "none", here / "inner")
    assert (here / "inner").is_mount()
    cluster.filer.put(f"{folder}/remote", b"x")
    eventually(lambda: not (here / "inner").is_mount(), "the push")


def test_a_replaced_files_descriptor_reaches_its_successor(here):
    """A limit of the module: both have the same path, and a request carries nothing else."""
    (here / "f").write_bytes(b"old")
    (here / "new").write_bytes(b"new")
    with (here / "f").open("rb") as file:
        (here / "new").rename(here / "f")
        assert file.read() == b"new"


def test_reads_go_on_when_the_exporter_dies(cluster, start_exporter, serve, folder, watch):
    exporter = start_exporter()
    exporter.wait_for_rdma()
    module = serve("--rdma.exporter", f"{cluster.volume.address}={exporter.grpc_address}")
    first, chunks = store(cluster, f"{folder}/first", 256 * KIB)
    second, _ = store(cluster, f"{folder}/second", 3 * MIB)
    with watch(module.daemon) as traffic:
        assert (module.path / "first").read_bytes() == first
    traffic.assert_rdma(chunks)
    exporter.kill()
    with watch(module.daemon) as traffic:
        assert (module.path / "second").read_bytes() == second
    assert traffic.reads and all(line.endswith("HTTP fallback") for line in traffic.reads)


@pytest.mark.parametrize("lock", [fcntl.flock, fcntl.lockf], ids=["flock", "fcntl"])
def test_locks_hold_against_a_fuse_mount(serve, new_mount, folder, lock):
    path = serve(*DISTRIBUTED).path / "f"
    path.write_bytes(b"old")
    with new_mount(*DISTRIBUTED) as fuse, path.open("r+b", buffering=0) as ours, \
            (fuse / f"{folder}/f").open("r+b", buffering=0) as theirs, \
            ThreadPoolExecutor(1) as pool:
        assert ours.read() == b"old"
        lock(theirs, fcntl.LOCK_EX)
        assert outcome(lock, ours, fcntl.LOCK_SH | fcntl.LOCK_NB) == "EAGAIN"
        waiter = pool.submit(lock, ours, fcntl.LOCK_EX)
        theirs.write(b"new")
        lock(theirs, fcntl.LOCK_UN)
        waiter.result()
        assert os.pread(ours.fileno(), 3, 0) == b"new"
        assert outcome(lock, theirs, fcntl.LOCK_SH | fcntl.LOCK_NB) == "EAGAIN"
        os.pwrite(ours.fileno(), b"NEW", 0)
        ours.close()
        lock(theirs, fcntl.LOCK_EX | fcntl.LOCK_NB)
        assert os.pread(theirs.fileno(), 3, 0) == b"NEW"


def test_a_lock_whose_caller_was_killed_is_undone(cluster, serve):
    path = serve(*DISTRIBUTED).path / "f"
    path.touch()
    script = "import fcntl, sys; file = open(sys.argv[1]); print(); input(); fcntl.flock(file, 2)"
    with subprocess.Popen([sys.executable, "-Suc", script, path], stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE) as caller:
        caller.stdout.readline()
        with frozen(cluster.filer_server):
            caller.stdin.write(b"\n")
            caller.stdin.flush()
            wait_until(lambda: "swvfs" in Path(f"/proc/{caller.pid}/stack").read_text(), "LOCK")
            caller.kill()
            caller.wait()
    with path.open() as file:
        eventually(lambda: outcome(fcntl.flock, file, fcntl.LOCK_EX | fcntl.LOCK_NB) == "ok",
                   "the lock")
