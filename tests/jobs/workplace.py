"""Two mounts of one folder, and a stopwatch for the part of a job that works on them."""

import os
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

import kernel_module
from fabric import IN_GUEST
from harness import Mount, WeedMount
from harness.module import ModuleDaemon
from reading import KIB, MIB, noise

FUSE, MODULE, WEED = "FUSE", "module", "weed"

AS_NOBODY = ("setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups", "--pdeathsig=KILL")


def scaled(count):
    """An emulated guest gets a tenth of the work."""
    return max(1, count // 10) if IN_GUEST else count


def make_tree(root, files):
    """Files of many sizes in 20 folders, and one of several chunks."""
    for number in range(files):
        path = root / f"{number % 4}/{number % 5}/file {number}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(noise(number * 7919 % (64 * KIB), number))
    (root / "large").write_bytes(noise(scaled(64) * MIB + 1))


def contents(root):
    return {path.relative_to(root): path.read_bytes() for path in root.rglob("*") if path.is_file()}


class Workplace:
    """`here` and `there` are one empty folder, in two mounts. `scratch` is on a local disk.

    A host can have only one mount of the module, so beside that, `there` is served by FUSE.
    """

    def __init__(self, client, cluster, folder, scratch, running, flags):
        self.client, self.cluster, self.folder = client, cluster, folder
        self.scratch, self.running, self.seconds = scratch, running, 0.0
        self._flags = flags
        # The user's own settings must not change what the programs do.
        self._environment = {"PATH": os.environ["PATH"], "LC_ALL": "C", "HOME": str(scratch),
                             "GIT_CONFIG_NOSYSTEM": "1", "AWS_EC2_METADATA_DISABLED": "true"}
        (scratch / ".gitconfig").write_text("[safe]\ndirectory = *\n")
        cluster.filer.mkdir(folder)
        self.roots = [self._mount("here", client, flags),
                      self._mount("there", FUSE if client == MODULE else client, flags)]
        self.here, self.there = (root / folder[1:] for root in self.roots)
        self.here.chmod(0o777)

    def _mount(self, name, client, flags):
        path, enter = self.scratch / name, self.running.enter_context
        if client == WEED:
            return enter(WeedMount(self.cluster, path)).path
        if client == FUSE:
            return enter(Mount(self.cluster, path, *flags)).path
        enter(kernel_module.loaded(f"distributed_locks={int('--distributed-locks' in flags)}"))
        enter(ModuleDaemon(self.cluster, self.scratch, *flags))
        return enter(kernel_module.mounted(path))

    def cold_mount(self):
        """The same folder in one more mount."""
        self.roots.append(self._mount(f"cold-{len(self.roots)}", self.client, self._flags))
        return self.roots[-1] / self.folder[1:]

    @contextmanager
    def timed(self):
        start = time.monotonic()
        yield
        self.seconds += time.monotonic() - start

    def start(self, *command, at=None):
        """What it prints is in one pipe. It is killed at the end of the job."""
        child = self.running.enter_context(subprocess.Popen(
            command, cwd=at or self.scratch, env=self._environment, stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"))
        self.running.callback(child.kill)
        return child

    def run(self, *command, at=None):
        """Returns all that it printed. It must succeed."""
        child = self.start(*command, at=at)
        output = child.communicate()[0]
        assert child.returncode == 0, output[-4000:]
        return output

    def python(self, program, *arguments):
        """Runs a function of python_programs.py, and returns the seconds that it took."""
        interpreter = Path(os.environ.get("SW_JOBS_PYTHON", "/nonexistent"))
        if not interpreter.exists():
            pytest.skip("needs PyTorch and pyarrow, which ./run jobs installs if it finds conda")
        return float(self.run(interpreter, Path(__file__).with_name("python_programs.py"), program,
                              *map(str, arguments)).split()[-1])
