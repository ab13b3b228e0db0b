"""SIGUSR2 makes a daemon run whatever is now installed in its place, if that can take over."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import is_mounted, program, wait_until
from harness.descriptors import open_files
from harness.mount import FuseProcess
from reading import opened
from supervised import Supervised
from users import needs_root

REAL = program("sw-rdma-kd")


def install(path, script):
    path.unlink()
    path.write_text(f"#!/bin/bash\n{script}\n")
    path.chmod(0o755)


@pytest.fixture
def installed(tmp_path):
    (tmp_path / "sw-rdma-kd").symlink_to(REAL)
    return tmp_path / "sw-rdma-kd"


@pytest.fixture
def config(tmp_path):
    (tmp_path / "config").touch()
    return tmp_path / "config"


@pytest.fixture
def daemon(place, installed, config, tmp_path):
    """Afterwards, a file that was open all along must be readable, and SIGTERM must unmount."""
    place.put("file", b"hello")
    command = [installed, "--filer", place.filer.grpc_address, "--root", place.folder,
               "--mount", tmp_path / "mount", "--config", config]
    with FuseProcess(command, tmp_path / "mount") as mount:
        with opened(mount / "file", os.O_RDONLY | os.O_DIRECT) as descriptor:
            yield mount
            assert os.read(descriptor, 4096) == b"hello"
        mount.send_signal(signal.SIGTERM)
        assert mount.wait() == 0
        assert not is_mounted(mount.path)


def ask(daemon, outcome):
    mark = daemon.log_mark()
    daemon.send_signal(signal.SIGUSR2)
    daemon.wait_for_log(outcome, mark)


def test_the_new_program_takes_over_with_the_new_config(daemon, installed, config, tmp_path):
    newer = Path(shutil.copy(REAL, tmp_path / "newer"))
    installed.unlink()
    installed.symlink_to(newer)
    config.write_text("UMASK=077\n")
    ask(daemon, "took over")
    assert Path(f"/proc/{daemon.pid}/exe").readlink() == newer
    (daemon / "new").touch(0o666)
    assert (daemon / "new").stat().st_mode & 0o777 == 0o600
    newer.unlink()


@pytest.mark.parametrize("script, reason", [("echo no such library; exit 127", "no such library"),
                                            ("kill -SEGV $$", "status 139"),
                                            ("exit 0", "status 0")])
def test_a_broken_program_is_not_run(daemon, installed, script, reason):
    install(installed, script)
    ask(daemon, f"error: not handing over.*{reason}")


def test_a_missing_program_is_not_run(daemon, installed):
    installed.unlink()
    ask(daemon, "error: not handing over.*No such file")


@pytest.mark.parametrize("line, reason", [("CHUNK_SIZE=many", "CHUNK_SIZE"),
                                          ("READ_ONLY=yes", "can't change read-only")])
def test_a_bad_config_is_refused(daemon, config, line, reason):
    config.write_text(line)
    ask(daemon, f"error: not handing over.*{reason}")


def test_after_a_late_failure_the_earlier_program_goes_on_and_can_try_again(daemon, installed,
                                                                            config):
    config.write_text("CACHE_DIR=/dev/null/cache\n")
    ask(daemon, r"the earlier daemon goes on(.|\n)*took over")
    assert Path(f"/proc/{daemon.pid}/comm").read_text() == "sw-rdma-kd\n"
    config.write_text("")
    install(installed, f'echo the installed one; exec {REAL} "$@"')
    ask(daemon, r"^the installed one(.|\n)*took over")


def test_a_program_that_goes_after_its_trial(daemon, installed):
    install(installed, f'rm "$0"; exec {REAL} "$@"')
    ask(daemon, r"the earlier daemon goes on.*No such file(.|\n)*took over")


def test_state_of_another_version_is_refused(daemon, installed):
    install(installed, f"""
        printf '\\77' | dd of=/proc/self/fd/3 bs=1 seek=8 conv=notrunc status=none
        exec {REAL} "$@" """)
    ask(daemon, "not handing over.*has format 63, and this release reads 5")


def test_handovers_leak_no_descriptors(daemon):
    def kept():
        names = open_files(daemon.pid)
        return sorted(name for name in names if "memfd" in name or name == "/dev/fuse")

    ask(daemon, "took over")
    first = kept()
    for _ in range(3):
        ask(daemon, "took over")
    assert kept() == first != []


@needs_root
def test_a_users_own_mount_is_handed_over_and_unmounted(place):
    nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "--pdeathsig=keep"]
    if not os.stat("/dev/fuse").st_mode & 0o002 or not shutil.which("fusermount3"):
        pytest.skip("users may not mount here: that takes fusermount3, and /dev/fuse at mode 666")
    place.filer.create(place.path("file"), [place.upload(b"hello")], mode=0o644)
    with tempfile.TemporaryDirectory() as home:
        point = Path(home, "mount")
        point.mkdir()
        for folder in (home, point):
            os.chown(folder, 65534, 65534)
        command = [shutil.copy(REAL, home), "--filer", place.filer.grpc_address,
                   "--root", place.folder, "--mount", point]
        with FuseProcess(command, point, prefix=nobody) as mount:
            ask(mount, "took over")
            assert subprocess.check_output([*nobody, "cat", point / "file"]) == b"hello"
            mount.send_signal(signal.SIGTERM)
            assert mount.wait() == 0
            assert not is_mounted(point)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can use mount(8)")
def test_the_supervisor_falls_back_on_the_program_that_served(place, host):
    place.put("file", b"hello")
    folder = host / "/run/bin"
    folder.mkdir()
    shutil.copy(program("mount.seaweedvfs"), folder)
    (folder / "sw-rdma-kd").symlink_to(REAL)
    host.run("/run/bin/mount.seaweedvfs", f"{place.filer.grpc_address}:{place.folder}", "/mnt/a")
    mount = Supervised(host)
    install(folder / "sw-rdma-kd", "exit 127")
    mount.crash()
    assert (mount / "file").read_bytes() == b"hello"
    wait_until(lambda: "status 127" in mount.log(), "the reason")
