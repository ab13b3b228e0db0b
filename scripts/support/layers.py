"""Checks that includes point one way: down the table of folders in docs/architecture.md."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Headers that only some folders may use, so that their types go no further.
_CONFINED = {
    r"fuse\w*\.h|fuse3/|linux/fuse\.h": {"daemon/frontend/fuse"},
    r"infiniband/|rdma/": {"common/rdma"},
    r"proto/": {"client/meta", "client/chunks", "client/chunks/rdma", "exporter"},
}
# Folders of which others may include only these headers.
_PUBLIC = {"daemon/vfs": {"mount_root.h", "node_ref.h", "types.h", "vfs.h"}}
_PROGRAMS = {"daemon", "mount-helper", "ctl", "exporter"}
_PAGE = "docs/architecture.md"


def listed_folders(root: Path) -> list[str]:
    section = (root / _PAGE).read_text().partition("\n## Directories\n")[2].partition("\n## ")[0]
    return [name for cell in re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)
            for name in re.findall(r"`(.*?)`", cell)]


def findings(root: Path) -> Iterator[str]:
    folders = listed_folders(root)

    def owner(path: Path) -> str | None:
        return next((str(parent) for parent in path.parents if str(parent) in folders), None)

    yield from (f"{_PAGE} lists {name}, which is missing" for name in folders
                if not (root / name).is_dir())
    for top in sorted({"client", "common", *_PROGRAMS}):
        for file in sorted((root / top).rglob("*")):
            path = file.relative_to(root)
            own = owner(path)
            if path.name == "CMakeLists.txt" and own != str(path.parent):
                yield f"{path.parent} is a target; add it to the folders in {_PAGE}"
            if own is None or path.suffix not in (".cc", ".h"):
                continue
            for header in re.findall(r'^#\s*include ["<](.*?)[">]', file.read_text(), re.MULTILINE):
                used = owner(Path(header))
                if used and used != own and (used in _PROGRAMS
                                             or folders.index(used) < folders.index(own)):
                    yield f"{path} includes {header}; move what it needs to a folder below {own}"
                if used in _PUBLIC and used != own and Path(header).name not in _PUBLIC[used]:
                    yield f"{path} includes {header}, which is private to {used}"
                for pattern, allowed in _CONFINED.items():
                    if re.match(pattern, header) and own not in allowed:
                        yield f"{path} includes {header}, which is for {', '.join(sorted(allowed))}"


if __name__ == "__main__":
    sys.exit("\n".join(findings(Path.cwd())) or 0)
