"""Marks for tests that depend on the version of SeaweedFS."""

import pytest

from harness import weed_version

both_versions = pytest.mark.both_versions


def needs_weed(major, minor, what):
    return pytest.mark.skipif(weed_version() < (major, minor),
                              reason=f"{what} came with SeaweedFS {major}.{minor}")
