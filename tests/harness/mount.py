"""Our mount and SeaweedFS's own."""

import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

from .cluster import Cluster
from .paths import program, weed
from .process import Arguments, Process


def is_mounted(path: Path) -> bool:
    """Asks the mount table, so it cannot hang. `path` must be absolute and free of symlinks."""
    def unescape(field: bytes) -> bytes:
        return re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), field)

    table = Path("/proc/self/mountinfo").read_bytes().splitlines()
    return any(unescape(line.split(b" ")[4]) == os.fsencode(path) for line in table)


class FuseProcess(Process):
    """A program that serves a mount at `path`. Its log is beside that folder."""

    def __init__(self, command: Arguments, path: Path, *, prefix: Arguments = (),
                 env: Mapping[str, str] | None = None) -> None:
        path.mkdir(parents=True, exist_ok=True)
        self.path = path.resolve()
        super().__init__([*prefix, *command], self.path.with_name(f"{path.name}.log"), env=env)

    def __truediv__(self, filer_path: str) -> Path:
        """Where a path of the filer appears in this mount."""
        return self.path / filer_path.lstrip("/")

    def wait_ready(self) -> None:
        self.wait_for(lambda: is_mounted(self.path), f"a mount at {self.path}")

    def unmount(self, *, lazy: bool = False) -> None:
        """Unmounts from outside, as a user would."""
        command = ["umount"] if os.geteuid() == 0 else ["fusermount3", "-u"]
        if lazy:
            command.append("-l" if os.geteuid() == 0 else "-z")
        subprocess.run([*command, self.path], check=True)

    def stop(self, grace: float = 30) -> int | None:
        """Also removes a mount that the program leaves behind."""
        try:
            return super().stop(grace)
        finally:
            if is_mounted(self.path):
                self.unmount(lazy=True)


class Mount(FuseProcess):
    """sw-rdma-kd, serving a cluster or the filer at a given --filer address.

    `prefix` is a command that execs the daemon, such as `prlimit ...`.
    """

    def __init__(self, filer: Cluster | str, path: Path, *flags: str, prefix: Arguments = (),
                 env: Mapping[str, str] | None = None) -> None:
        address = filer if isinstance(filer, str) else filer.filer.grpc_address
        super().__init__(
            [program("sw-rdma-kd"), "--filer", address, "--mount", path.absolute(), *flags],
            path, prefix=prefix, env=env)


class WeedMount(FuseProcess):
    """`weed mount` with its default settings, and a cache folder of its own.

    It serves a cluster, or the filer at a given HTTP address.
    """

    def __init__(self, filer: Cluster | str, path: Path, *flags: str) -> None:
        address = filer if isinstance(filer, str) else filer.filer.address
        cache = path.absolute().with_name(f"{path.name}.cache")
        cache.mkdir(parents=True, exist_ok=True)
        super().__init__(
            [weed(), "-logtostderr", "mount", f"-filer={address}",
             f"-dir={path.absolute()}", f"-cacheDir={cache}", "-localSocket=control.sock",
             f"-allowOthers={os.geteuid() == 0}", *flags], path)
        self._cwd = cache

    def wait_ready(self) -> None:
        super().wait_ready()
        self.path.stat()  # It mounts some time before it serves.
