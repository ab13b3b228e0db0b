"""The real seaweedvfs module, which $SWVFS_KMOD names. It is loaded only in the guest."""

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

from fabric import IN_GUEST
from harness import wait_until

DEVICE = Path("/dev/seaweedvfs")
MODULE_FILE = os.environ.get("SWVFS_KMOD", "")

_KERNEL_COMPLAINT = re.compile(r"WARNING:|BUG:|Oops|general protection|Busy inodes|VFS: Lookup of")


def _obstacle() -> str:
    if not MODULE_FILE:
        return "set SWVFS_KMOD to a seaweedvfs.ko that was built for the guest's kernel"
    if not IN_GUEST:
        return "the module is loaded only in the guest; use scripts/guest"
    if not Path(MODULE_FILE).is_file():
        return f"SWVFS_KMOD names {MODULE_FILE}, which is not a file"
    built_for = subprocess.run(["modinfo", "--field=vermagic", MODULE_FILE], capture_output=True,
                               text=True, check=False).stdout.partition(" ")[0]
    if built_for != os.uname().release:
        return f"{MODULE_FILE} is for Linux {built_for or '(unknown)'}, not {os.uname().release}"
    return ""


_OBSTACLE = _obstacle()
needs_module = pytest.mark.skipif(bool(_OBSTACLE), reason=_OBSTACLE)


def run(*command: str | Path, cwd: Path | None = None) -> str:
    result = subprocess.run(command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                            text=True, check=False)
    assert result.returncode == 0, f"{command}: {result.stdout}"
    return result.stdout


def unload() -> None:
    """Fails if the kernel has complained, as it does about some bad replies."""
    if DEVICE.exists():
        wait_until(lambda: subprocess.run(["rmmod", "seaweedvfs"], check=False).returncode == 0,
                   "the module to be unused", 30)
    messages = run("dmesg", "--read-clear")
    assert not _KERNEL_COMPLAINT.search(messages), messages


@contextmanager
def loaded(*parameters: str) -> Iterator[None]:
    run("dmesg", "--clear")
    run("insmod", MODULE_FILE, *parameters)
    try:
        yield
    finally:
        unload()


@contextmanager
def mounted(path: Path) -> Iterator[Path]:
    """Without our mount helper."""
    path.mkdir()
    run("mount", "--internal-only", "--types", "seaweedvfs", "none", path)
    try:
        yield path
    finally:
        run("umount", "--lazy", path)
