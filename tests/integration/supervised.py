"""A mount that the helper has made on a host without systemd, whose daemon a test replaces."""

import os
import signal
from pathlib import Path

from harness import wait_until

LOG = "/var/log/seaweedfs-vfs/seaweed-vfs-fuse@mnt-a.log"


class Supervised:
    """It is on /mnt/a. Only `mount` and `unmount` start a process, which would flush open files."""

    def __init__(self, host):
        self.host = host
        self.path = host / "/mnt/a"

    def __truediv__(self, name):
        return self.path / name

    def mount(self, source, *options):
        self.host.mount(source, "/mnt/a", *(["-o", ",".join(options)] if options else []))
        wait_until(lambda: "mounted filer" in self.log(), "the daemon's first words")
        return self

    def unmount(self):
        self.host.run("umount", "/mnt/a")

    def log(self):
        return (self.host / LOG).read_text()

    @property
    def supervisor(self):
        [pid] = self.host.processes("mount.seaweedvfs")
        return pid

    @property
    def daemon(self):
        pid = self.supervisor
        return int(wait_until(Path(f"/proc/{pid}/task/{pid}/children").read_text, "a daemon"))

    def replace(self, number):
        """Sends the daemon a signal, and waits until another serves."""
        before = self.log().count("took over")
        os.kill(self.daemon, number)
        wait_until(lambda: self.log().count("took over") > before, "the next daemon")

    def hand_over(self):
        self.replace(signal.SIGUSR2)

    def crash(self):
        self.replace(signal.SIGKILL)

    def kill_all(self):
        """Leaves a dead mount."""
        daemon = self.daemon
        os.kill(self.supervisor, signal.SIGKILL)
        os.kill(daemon, signal.SIGKILL)
        wait_until(lambda: not Path(f"/proc/{daemon}").exists(), "the daemon to die")
