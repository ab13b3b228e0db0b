"""Runs the project's scripts as a user would, and sees what they leave behind."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import wait_until
from harness.paths import SOURCE_DIR

BASIC_TOOLS = """bash cat dirname env grep gzip install md5sum mkdir mktemp mv readlink realpath rm
    sed setsid sleep sort tail tar timeout uname xargs curl echo""".split()


class User:
    """Has a temporary folder of its own. Its name in their environment marks its processes."""

    def __init__(self, home: Path, temporary: Path):
        self.home = home
        self.temporary = temporary
        self.env = {**os.environ, "TMPDIR": str(temporary)}
        self.env.pop("SW_CMAKE_FLAGS", None)

    def start(self, script, *arguments, cwd=SOURCE_DIR):
        return subprocess.Popen([SOURCE_DIR / script, *arguments], cwd=cwd, env=self.env, text=True,
                                stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                                stderr=subprocess.PIPE, process_group=0)

    def run(self, script, *arguments, cwd=SOURCE_DIR):
        process = self.start(script, *arguments, cwd=cwd)
        stdout, stderr = process.communicate()
        print(stdout, stderr)
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def press_ctrl_c(self, process):
        os.killpg(process.pid, signal.SIGINT)
        print(*process.communicate())
        return process.returncode

    def processes(self):
        """The command lines of this user's processes, by id."""
        mark = f"TMPDIR={self.temporary}".encode()
        found = {}
        for process in Path("/proc").glob("[0-9]*"):
            try:
                if mark in (process / "environ").read_bytes().split(b"\0"):
                    found[int(process.name)] = (process / "cmdline").read_text().replace("\0", " ")
            except OSError:
                pass
        return found

    def assert_nothing_left(self):
        wait_until(lambda: not self.processes(), f"the end of {self.processes()}", timeout=30)
        assert list(self.temporary.iterdir()) == []
        assert str(self.temporary) not in Path("/proc/self/mountinfo").read_text()

    def give_program(self, name, script):
        """Puts a stand-in on the PATH of a `newcomer`."""
        path = self.home / "bin" / name
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
        return path


@pytest.fixture
def user(tmp_path):
    with tempfile.TemporaryDirectory() as temporary:
        someone = User(tmp_path, Path(temporary))
        yield someone
        for pid in someone.processes():
            os.kill(pid, signal.SIGKILL)


@pytest.fixture
def newcomer(user):
    """A user with basic tools only: no weed, no conda, no package manager, and an empty cache."""
    (user.home / "bin").mkdir()
    for tool in BASIC_TOOLS:
        (user.home / "bin" / tool).symlink_to(shutil.which(tool))
    user.env = {"PATH": str(user.home / "bin"), "HOME": str(user.home),
                "TMPDIR": str(user.temporary), "SW_WEED_RELEASES": f"file://{user.home}/none"}
    return user
