"""Where the sources and the programs are."""

import functools
import os
import re
import shutil
import subprocess
from pathlib import Path

SOURCE_DIR = Path(__file__).resolve().parents[2]


def program(name: str) -> Path:
    """One of our programs, from $SW_BUILD_DIR or else build/."""
    path = Path(os.environ.get("SW_BUILD_DIR") or SOURCE_DIR / "build").resolve() / name
    if not path.is_file():
        raise FileNotFoundError(f"{path} is missing; build it, or set SW_BUILD_DIR")
    return path


def weed() -> Path:
    """SeaweedFS's program, from $WEED or else the PATH."""
    wanted = os.environ.get("WEED") or "weed"
    found = shutil.which(wanted)
    if found is None:
        raise FileNotFoundError(f"cannot find {wanted}; put weed on the PATH, or set WEED")
    return Path(found).absolute()


def volume_server_command() -> list[str | Path]:
    """`weed volume`, or else the program in $SW_VOLUME_SERVER, such as the Rust volume server."""
    other = os.environ.get("SW_VOLUME_SERVER")
    return [other] if other else [weed(), "-logtostderr", "volume"]


@functools.cache
def weed_version() -> tuple[int, int]:
    text = subprocess.check_output([weed(), "version"], text=True)
    found = re.search(r" (\d+)\.(\d+) ", text)
    if found is None:
        raise RuntimeError(f"{weed()} tells no version: {text}")
    return int(found[1]), int(found[2])
