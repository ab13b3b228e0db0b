"""Marks for tests that depend on the version of SeaweedFS."""

import os

import pytest

from harness import weed_version

both_versions = pytest.mark.both_versions
needs_server_gzip = pytest.mark.skipif(bool(os.environ.get("SW_VOLUME_SERVER")),
                                       reason="only the Go volume server compresses unasked")


def needs_weed(major, minor, what):
    return pytest.mark.skipif(weed_version() < (major, minor),
                              reason=f"{what} came with SeaweedFS {major}.{minor}")
