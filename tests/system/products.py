"""What the tests install, and how they run the tools that make and judge it."""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import program
from harness.paths import SOURCE_DIR

BUILD_DIR = Path(os.environ.get("SW_BUILD_DIR") or SOURCE_DIR / "build").resolve()
CLIENT = "seaweedfs-vfs-rdma"
VOLUME = "seaweedfs-rdma-volume"
CTL = "seaweedfs-rdma-ctl"

compiles_everything = pytest.mark.skipif(
    not os.environ.get("SW_LONG_TESTS"),
    reason="it compiles the whole project again; set SW_LONG_TESTS=1")


@dataclass(frozen=True)
class Packages:
    client: Path
    volume: Path
    ctl: Path
    source_rpm: Path


def run(*command: str | Path, cwd: Path | None = None, env: dict[str, str] | None = None) -> str:
    """The output of a command that must succeed."""
    result = subprocess.run(command, cwd=cwd, env=os.environ | (env or {}), text=True,
                            stdin=subprocess.DEVNULL, capture_output=True, check=False)
    assert result.returncode == 0, f"{command}:\n{result.stdout[-4000:]}\n{result.stderr[-4000:]}"
    return result.stdout


def version() -> str:
    return run(program("sw-rdma-kd"), "--version").split()[1]


def options_of(name: str) -> set[str]:
    return set(re.findall(r"^ {2,6}(?:-h, )?(--[a-z][\w.-]*)", run(program(name), "--help"), re.M))


def build_deb(root: Path, **fields: str) -> Path:
    """Packs a tree. `fields` are added to its control file, or replace those in it."""
    control = root / "DEBIAN/control"
    lines = control.read_text().splitlines() if control.exists() else []
    kept = [line for line in lines if line.partition(":")[0] not in fields]
    added = [f"{key}: {value}" for key, value in fields.items()]
    control.write_text("\n".join([*kept, *added, ""]))
    package = root.with_name(f"{root.name}.deb")
    run("dpkg-deb", "--root-owner-group", "-Znone", "--build", root, package)
    return package
