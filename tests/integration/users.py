"""Acting as somebody other than root."""

import contextlib
import os

import pytest

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")


@contextlib.contextmanager
def as_user(uid, at, groups=()):
    """The group id equals `uid`. Use paths relative to `at`: the folders above it are private."""
    own_gid, own_groups = os.getegid(), os.getgroups()
    with contextlib.chdir(at):
        os.setgroups(groups)
        os.setegid(uid)
        os.seteuid(uid)
        try:
            yield
        finally:
            os.seteuid(0)
            os.setegid(own_gid)
            os.setgroups(own_groups)
