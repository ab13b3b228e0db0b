"""Child processes that cannot be left behind."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self, TypeVar

from .partition import drop_packets, pass_packets
from .waiting import PATIENCE, wait_until

T = TypeVar("T")
Arguments = Sequence[str | Path]

# A prefix that makes a command heed permissions, even as root.
UNPRIVILEGED = ("setpriv", "--bounding-set=-all") if os.geteuid() == 0 else ()

_started: list["Process"] = []


def started_processes() -> list["Process"]:
    """Every Process that has been started, running or not, oldest first."""
    return list(_started)


class Process:
    """A program whose output goes to a log file. It may be started again after it has ended.

    The kernel kills it when the thread that started it ends, so start it from the main thread.
    """

    def __init__(self, command: Arguments, log_path: Path, *, cwd: Path | None = None,
                 env: Mapping[str, str] | None = None) -> None:
        """`env` is added to this process's environment."""
        self.command = [str(word) for word in command]
        self.log_path = log_path
        self._cwd = cwd
        self._env = dict(env or {})
        self._inherited: Sequence[int] = ()
        self._child: subprocess.Popen[bytes] | None = None
        self._log_start = 0

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        """Starts the program and waits until it is ready."""
        self.spawn()
        self.wait_ready()

    def spawn(self) -> None:
        """Starts the program without waiting."""
        if self.running:
            raise RuntimeError(f"{self.log_path.stem} is already running")
        self.log_path.parent.mkdir(parents=True, exist_ok=True)
        with self.log_path.open("ab") as log:
            self._log_start = log.tell()
            # Its own session keeps Ctrl-C away, so that its owner decides the order of stopping.
            self._child = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", "--", *self.command],
                stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=self._cwd,
                env=os.environ | self._env, pass_fds=self._inherited, start_new_session=True)
        if self not in _started:
            _started.append(self)

    def wait_ready(self) -> None:
        """Returns once the program serves. Subclasses say what that means."""

    @property
    def pid(self) -> int:
        return self._spawned().pid

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    def send_signal(self, number: int) -> None:
        """Does nothing if the program is not running."""
        if self._child is not None:
            self._child.send_signal(number)

    def freeze(self) -> None:
        """Suspends every thread: connections stay open, and nothing is answered."""
        self.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def thaw(self) -> None:
        self.send_signal(signal.SIGCONT)

    def cut_off(self) -> None:
        """Silently drops all that its TCP clients send. It runs on, and can still call others."""
        drop_packets(self.pid)

    def recover(self) -> None:
        """Undoes `kill`, `freeze` or `cut_off`. Does nothing to a healthy program."""
        if self.running:
            pass_packets(self.pid)
            self.thaw()
        else:
            self.start()

    def wait(self, timeout: float = PATIENCE) -> int:
        """Waits for the end. Returns the exit status, or minus the number of a fatal signal."""
        return self._spawned().wait(timeout)

    def kill(self) -> None:
        """Ends the program as a crash would."""
        if self._child is not None:
            self._child.kill()
            self._child.wait()

    def stop(self, grace: float = 30) -> int | None:
        """Sends SIGTERM, and SIGKILL `grace` seconds later. Returns what `wait` would."""
        if self._child is None:
            return None
        try:
            self.send_signal(signal.SIGTERM)
            self.thaw()
            self.wait(grace)
        except subprocess.TimeoutExpired:
            pass
        finally:
            self.kill()
        return self._child.returncode

    def log_mark(self) -> int:
        """The log's present end, to pass as `since` later."""
        return self.log_path.stat().st_size

    def log(self, since: int | None = None) -> str:
        """The output after the mark `since`, or else since the latest start."""
        with self.log_path.open("rb") as log:
            log.seek(self._log_start if since is None else since)
            return log.read().decode(errors="replace")

    def log_lines(self, pattern: str, since: int | None = None) -> list[str]:
        """The lines of `log(since)` in which the regular expression `pattern` is found."""
        return [line for line in self.log(since).splitlines() if re.search(pattern, line)]

    def wait_for_log(self, pattern: str, since: int | None = None,
                     timeout: float = PATIENCE) -> re.Match[str]:
        return self.wait_for(lambda: re.search(pattern, self.log(since), re.MULTILINE),
                             f"/{pattern}/ in {self.log_path}", timeout)

    def wait_for(self, probe: Callable[[], T | None], what: str, timeout: float = PATIENCE,
                 ignoring: tuple[type[Exception], ...] = ()) -> T:
        """Like `wait_until`, but fails at once, with the log's end, if the program ends first."""
        def probe_while_running() -> T | None:
            ended = not self.running
            try:
                value = probe()
            except ignoring:
                if not ended:
                    raise
                value = None
            if ended and not value:
                raise RuntimeError(f"{self.log_path.stem} ended with status {self.wait()} while "
                                   f"we waited for {what}:\n{self.log()[-2000:]}")
            return value

        return wait_until(probe_while_running, what, timeout, ignoring)

    def peak_memory(self) -> int:
        """The most memory that has been resident so far, in bytes."""
        return self._status("VmHWM") * 1024

    def memory(self) -> int:
        """What is resident now, in bytes."""
        return self._status("VmRSS") * 1024

    def cpu_seconds(self) -> float:
        """The processor time of all its threads so far, to the nanosecond."""
        return time.clock_gettime(~self.pid << 3 | 2)  # The clock that clock_getcpuclockid names.

    def _status(self, field: str) -> int:
        return int(Path(f"/proc/{self.pid}/status").read_text().split(f"\n{field}:")[1].split()[0])

    def _spawned(self) -> subprocess.Popen[bytes]:
        if self._child is None:
            raise RuntimeError(f"{self.log_path.stem} was never started")
        return self._child
