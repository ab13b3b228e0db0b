"""The check of includes, on a copy of the sources."""

import shutil

import pytest

from harness.paths import SOURCE_DIR
from scripts.support.layers import findings


@pytest.fixture
def sources(tmp_path):
    for name in ("client", "common", "ctl", "daemon", "docs", "exporter", "mount-helper", "proto"):
        shutil.copytree(SOURCE_DIR / name, tmp_path / name)
    return tmp_path


@pytest.mark.parametrize("path, line, complaint", [
    ("client/file/new.cc", '#include "daemon/vfs/vfs.h"', "below client/file"),
    ("daemon/vfs/locks/new.h", '#include "daemon/frontend/posix.h"', "below daemon/vfs"),
    ("client/chunks/new.h", '#include "client/chunks/rdma/link.h"', "a folder below"),
    ("client/meta/new.cc", '#include "exporter/needle.h"', "below client/meta"),
    ("daemon/vfs/new.cc", "#include <fuse_lowlevel.h>", "is for daemon/frontend/fuse"),
    ("exporter/new.cc", "#include <infiniband/verbs.h>", "is for common/rdma"),
    ("daemon/vfs/new.cc", '#include "proto/filer.pb.h"', "is for client/chunks, "),
    ("daemon/frontend/fuse/new.cc", '#include "daemon/vfs/tree.h"', "private to daemon/vfs"),
    ("daemon/new/CMakeLists.txt", "", "add it to the folders"),
])
def test_a_break_is_the_only_finding(sources, path, line, complaint):
    (sources / path).parent.mkdir(exist_ok=True)
    (sources / path).write_text(line)
    [finding] = findings(sources)
    assert complaint in finding
