"""sw-rdma-ctl, aimed at one daemon: others on this machine are left alone."""

import json
import subprocess
from pathlib import Path
from typing import Any

from .paths import program
from .process import Arguments, Process
from .waiting import PATIENCE


def run_ctl(*words: str | Path, prefix: Arguments = ()) -> subprocess.CompletedProcess[str]:
    return subprocess.run([*prefix, program("sw-rdma-ctl"), *words], capture_output=True,
                          text=True, errors="replace", timeout=PATIENCE, check=False)


class Ctl:
    def __init__(self, daemon: Process) -> None:
        self._choice = ("--daemon", str(daemon.pid))

    def command(self, *words: str | Path) -> list[str]:
        return [str(word) for word in (program("sw-rdma-ctl"), *self._choice, *words)]

    def attempt(self, *words: str | Path) -> subprocess.CompletedProcess[str]:
        return run_ctl(*self._choice, *words)

    def text(self, *words: str | Path) -> str:
        """The output of a command that must succeed."""
        result = self.attempt(*words)
        if result.returncode != 0:
            raise RuntimeError(
                f"{words}: status {result.returncode}\n{result.stdout}{result.stderr}")
        return result.stdout

    def json(self, *words: str | Path) -> Any:
        """The one daemon's answer, or the one path's."""
        ((answer,),) = json.loads(self.text("--json", *words)).values()
        return answer

    def doctor(self) -> "Diagnosis":
        return Diagnosis(self.attempt("--json", "doctor"))


class Diagnosis:
    """What `doctor --json` found. Each finding is "CHECK: FOUND => CURE"."""

    def __init__(self, result: subprocess.CompletedProcess[str]) -> None:
        (report,) = json.loads(result.stdout)["daemons"]
        self._findings = report["findings"]
        self.failures = self.having("failure")
        if result.returncode != bool(self.failures):
            raise AssertionError(f"status {result.returncode} for {self.failures}")

    @classmethod
    def unmounted(cls, *options: str | Path, prefix: Arguments = ()) -> "Diagnosis":
        return cls(run_ctl("--json", "doctor", "--config=", *options, prefix=prefix))

    def having(self, verdict: str) -> list[str]:
        return [f"{one['check']}: {one['found']} => {one['cure']}" for one in self._findings
                if one["verdict"] == verdict]

    def the(self, verdict: str, check: str) -> str:
        """The only such finding."""
        found = [one for one in self.having(verdict) if one.startswith(f"{check}: ")]
        if len(found) != 1:
            raise AssertionError(
                f"not one {verdict} of {check}: {json.dumps(self._findings, indent=1)}")
        return found[0]
