"""Where the sources and the programs are."""

import os
import shutil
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
