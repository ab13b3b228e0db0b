"""A host with our mount helper, no systemd and no module, which leaves no trace on the real one."""

import contextlib
import os
import subprocess
from pathlib import Path

from harness import Process, program

SECONDS = 100

SET_UP = """
mount -t tmpfs none /run
umount --all --lazy --internal-only --types fuse.seaweedvfs  # copies of other tests' mounts
mkdir /run/etc
cp -L /etc/passwd /etc/group /etc/ld.so.cache /run/etc
mount --bind /run/etc /etc
ln -s /proc/self/mounts /etc/mtab
mkdir /etc/seaweedfs-vfs
touch /etc/fstab
for folder in /sbin /var/log /mnt /sys/module; do
  [ ! -d $folder ] || mount -t tmpfs -o mode=755 none $folder
done
for name in mount.seaweedvfs mount.fuse.seaweedvfs umount.fuse.seaweedvfs; do
  ln -s "$0" /sbin/$name
done
mkdir /mnt/a /mnt/b
echo ready
while :; do sleep 1000 & wait; done
"""


class Container(Process):
    """Has its own mounts and processes, which all end with it. /mnt/a and /mnt/b are empty."""

    def __init__(self, directory: Path) -> None:
        super().__init__(["unshare", "--mount", "--pid", "--mount-proc", "--kill-child", "sh",
                          "-ec", SET_UP, program("mount.seaweedvfs")], directory / "container.log")

    def __exit__(self, *_: object) -> None:
        self.kill()

    def wait_ready(self) -> None:
        self.wait_for_log("^ready$")

    def __truediv__(self, path: str | Path) -> Path:
        """Where one of its paths can be reached from outside."""
        return Path(f"/proc/{self.pid}/root{path}")

    def begin(self, *command: str | Path) -> "subprocess.Popen[str]":
        """With an empty environment, as at boot."""
        return subprocess.Popen(
            ["nsenter", f"--mount=/proc/{self.pid}/ns/mnt",
             f"--pid=/proc/{self.pid}/ns/pid_for_children", "env", "-i", *command],
            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    def run(self, *command: str | Path, status: int = 0) -> str:
        """Returns all that it printed. A daemon that kept the output open would hang this."""
        child = self.begin(*command)
        output = child.communicate(timeout=SECONDS)[0]
        assert child.returncode == status, output
        return output

    def mount(self, *words: str | Path, status: int = 0) -> str:
        return self.run("mount", "-t", "seaweedvfs", *words, status=status)

    def mounts(self, column: str = "TARGET") -> list[str]:
        """That column of each of our mounts."""
        table = self.run("findmnt", "--noheadings", "--raw", "--output", f"FSTYPE,{column}")
        return [line.split()[1] for line in table.splitlines() if "seaweedvfs" in line.split()[0]]

    def flags(self) -> set[str]:
        """Of the only mount."""
        [options] = self.mounts("VFS-OPTIONS")
        return set(options.split(","))

    def processes(self, name: str = "sw-rdma-kd") -> list[int]:
        """The live ones of that name, by their ids outside."""
        inside = os.readlink(f"/proc/{self.pid}/ns/pid_for_children")
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if (os.readlink(process / "ns/pid") == inside
                        and (process / "exe").readlink().name == name):
                    found.append(int(process.name))
        return found
