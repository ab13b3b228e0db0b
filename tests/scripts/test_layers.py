"""The check of includes, on a copy of the sources."""

import shutil

import pytest

from harness.paths import SOURCE_DIR
from scripts.support.layers import findings


@pytest.fixture
def sources(tmp_path):
    for name in ("common", "ctl", "daemon", "docs", "exporter", "mount-helper", "proto"):
        shutil.copytree(SOURCE_DIR / name, tmp_path / name)
    return tmp_path


@pytest.mark.parametrize("path, line, complaint", [
    ("daemon/data/new.cc", '#include "daemon/vfs/vfs.h"', "below daemon/data"),
    ("daemon/vfs/locks/new.h", '#include "daemon/frontend/posix.h"', "below daemon/vfs"),
    ("daemon/transport/new.h", '#include "daemon/transport/rdma/link.h"', "a folder below"),
    ("daemon/filer/new.cc", '#include "exporter/needle.h"', "below daemon/filer"),
    ("daemon/vfs/new.cc", "#include <fuse_lowlevel.h>", "is for daemon/frontend/fuse"),
    ("exporter/new.cc", "#include <infiniband/verbs.h>", "is for common/rdma"),
    ("daemon/vfs/new.cc", '#include "proto/filer.pb.h"', "is for daemon/contact, daemon/filer"),
    ("daemon/frontend/fuse/new.cc", '#include "daemon/vfs/tree.h"', "private to daemon/vfs"),
    ("daemon/new/CMakeLists.txt", "", "add it to the folders"),
])
def test_a_break_is_the_only_finding(sources, path, line, complaint):
    (sources / path).parent.mkdir(exist_ok=True)
    (sources / path).write_text(line)
    [finding] = findings(sources)
    assert complaint in finding
