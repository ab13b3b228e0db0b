"""A guest with systemd as process 1, driven from outside. It can't see the checkout."""

import itertools
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from harness import Process, weed
from harness.paths import SOURCE_DIR
from products import BUILD_DIR

FILER = "192.0.2.1:18888"
EXPORTER = "sw-rdma-volume@main.service"
MIB = 1024 * 1024

# An emulated machine under load can take many seconds over anything.
PATIENT_CONFIG = f"""FILER={FILER}
RUST_LOG=debug
MOUNT_TIMEOUT=10m
RDMA_CONNECT_TIMEOUT=60s
RDMA_READ_TIMEOUT=60s
"""
EXPORTER_CONFIG = "IP=192.0.2.1\nDIR=/.guest/tmp/volumes\nRDMA_LEASE=5m\n"


def fuse_unit(name: str) -> str:
    return f"seaweed-vfs-fuse@mnt-{name}.service"


class Machine(Process):
    """Each start is a boot from the same disk. `shared` has the same path on both sides."""

    def __init__(self, folder: Path) -> None:
        self.shared = folder / "shared"
        shutil.copytree(Path(__file__).with_name("guest"), self.shared)
        self._jobs = self.shared / "jobs"
        self._numbers = itertools.count(1)
        super().__init__(
            [SOURCE_DIR / "scripts/guest", "--systemd", "--seconds", "3000",
             "--disk", folder / "disk", "--out", self.shared, "--hide", SOURCE_DIR,
             "--hide", BUILD_DIR, self.shared / "agent", self._jobs], folder / "guest.log")

    def spawn(self) -> None:
        shutil.rmtree(self._jobs, ignore_errors=True)
        self._jobs.mkdir()
        self._numbers = itertools.count(1)
        super().spawn()

    def shut_down(self) -> None:
        (self._jobs / "end").touch()
        assert self.wait() == 0, self.log()

    def attempt(self, script: str) -> subprocess.CompletedProcess[str]:
        """Runs a script under `bash -e`, as root. Its two streams are merged."""
        job = self._jobs / str(next(self._numbers))
        job.write_text(script)
        job.rename(job.with_suffix(".sh"))
        status = self.wait_for(job.with_suffix(".status").read_text, f"the guest to run: {script}",
                               timeout=800, ignoring=(FileNotFoundError,))
        output = job.with_suffix(".output").read_text(errors="replace")
        return subprocess.CompletedProcess(script, int(status), output.strip())

    def run(self, script: str) -> str:
        result = self.attempt(script)
        if result.returncode != 0:
            journal = self.attempt("journalctl --lines 40 --output short-monotonic").stdout
            raise AssertionError(f"status {result.returncode} from:\n{script}\n{result.stdout}\n"
                                 f"The journal ends:\n{journal}")
        return result.stdout

    def until(self, condition: str) -> None:
        self.run(f"until {condition}; do ((SECONDS < 600)); sleep 0.5; done")

    def write(self, path: str, text: str) -> None:
        self.run(f"printf %s {shlex.quote(text)} >{path}")

    def give(self, files: Sequence[Path]) -> str:
        """Returns the files' paths in the guest, for a command line."""
        return shlex.join(shutil.copy(file, self.shared) for file in files)

    def show(self, unit: str) -> dict[str, str]:
        lines = self.run(f"systemctl show {shlex.quote(unit)}").splitlines()
        return dict(line.partition("=")[::2] for line in lines)

    def install_surroundings(self) -> None:
        """A network manager, a cluster that starts on request, and its exporter's config."""
        self.run(f"""
            cd {shlex.quote(str(self.shared))}
            install -D -t /opt/test record-state last-writer
            ln -s {shlex.quote(str(weed()))} /opt/test/weed
            pwd >/opt/test/shared-folder
            : >/opt/test/written
            cp *.service /etc/systemd/system
            ln -s ../test-network.service /etc/systemd/system/multi-user.target.wants
            mkdir -p /etc/seaweedfs-rdma-volume /.guest/tmp/volumes
            printf {shlex.quote(EXPORTER_CONFIG)} >/etc/seaweedfs-rdma-volume/main.conf""")

    def start_cluster(self) -> None:
        self.run("systemctl start test-cluster")
        # A new master hands out one file id, and then none for 15 s.
        for _ in range(2):
            self.until("curl -sf -m 60 http://192.0.2.1:9333/dir/assign | grep -q fid")
        self.until("curl -sf -m 60 http://192.0.2.1:8888/ >/dev/null")

    def until_exporter_serves(self) -> None:
        """Its unit is active before its RDMA listener is bound."""
        self.until(f"systemctl show -P StatusText {EXPORTER} | grep -q 'serving RDMA'")

    def assert_reads_by_rdma(self, folder: str, unit: str) -> None:
        """Reads a new file of four needles, and asks the unit's journal and the device how."""
        name = f"read-{next(_file_numbers)}"
        output = self.run(f"""
            head -c {4 * MIB} /dev/urandom >/run/sample
            curl -sSf -T /run/sample -H 'Content-Type: application/octet-stream' \\
                'http://192.0.2.1:8888/{name}?maxMB=1' >/dev/null
            counter=/sys/class/infiniband/rxe0/ports/1/hw_counters/rcvd_pkts
            before=$(<$counter)
            cmp /run/sample {folder}/{name}
            sleep 0.05  # the kernel caches the counter
            echo $(($(<$counter) - before))
            curl -sSf 'http://192.0.2.1:8888/{name}?metadata=true' |
                grep -oP '"file_id":"\\K[^"]+'""")
        packets, *needles = output.split()
        assert len(needles) == 4
        assert int(packets) >= 4 * MIB // 4096
        journal = self.run(f"journalctl --sync; journalctl -o cat -p 7..7 -u {shlex.quote(unit)}")
        for needle in needles:
            assert f"rdma read OK: {needle} ({MIB} B)" in journal


_file_numbers = itertools.count(1)
