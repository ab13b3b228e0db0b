"""The filer's write-once (WORM) rules, which each mount has to enforce for itself."""

import errno
import json
import os
import time

import pytest

from harness import request
from place import append
from reading import raises_errno
from versions import both_versions

pytestmark = both_versions

HOUR = 3600


def http_refuses_to_delete(cluster, path):
    return request("DELETE", cluster.filer.address, path, check=False).status >= 400


@pytest.fixture(scope="module")
def rules(cluster):
    """The filer's HTTP port enforces them, which shows when it has read them."""
    def in_effect(_):
        cluster.filer.create("/worm/hour/probe", worm_enforced_at_ts_ns=time.time_ns())
        return http_refuses_to_delete(cluster, "/worm/hour/probe")

    cluster.shell("fs.configure -locationPrefix=/worm/ever/ -worm -apply")
    cluster.add_rule("/worm/hour/", f"-worm -wormRetentionTime={HOUR}", in_effect)


@pytest.fixture
def under(rules, cluster, new_mount, folder):
    """`under("ever")` is a mount of a new folder below that rule, and the folder's path."""
    def start(rule):
        root = f"/worm/{rule}{folder}"
        return new_mount(cluster, "--root", root), root

    return start


def check_sealed(mount):
    (mount / "other").write_bytes(b"other")
    file = mount / "file"
    for change in (lambda: append(file, b"more"), lambda: os.truncate(file, 0), file.unlink,
                   lambda: file.chmod(0o644), lambda: file.rename(mount / "moved"),
                   lambda: (mount / "other").rename(file)):
        with raises_errno(errno.EPERM):
            change()


@pytest.mark.parametrize("when", ["before close", "after close"])
def test_taking_away_the_write_bits_seals_a_file(cluster, under, when):
    mount, root = under("ever")
    with (mount / "file").open("wb", buffering=0) as file:
        file.write(b"data")
        if when == "before close":
            os.fchmod(file.fileno(), 0o444)
    if when == "after close":
        (mount / "file").chmod(0o640)
        append(mount / "file", b"")
        (mount / "file").chmod(0o444)
    check_sealed(mount)
    assert http_refuses_to_delete(cluster, f"{root}/file")
    assert cluster.filer.get(f"{root}/file") == b"data"


def test_nothing_is_sealed_without_a_rule(cluster, under):
    mount, root = under("none")
    (mount / "file").write_bytes(b"data")
    (mount / "file").chmod(0o444)
    assert cluster.filer.lookup(f"{root}/file").worm_enforced_at_ts_ns == 0
    (mount / "file").unlink()


@pytest.mark.parametrize("rule, age, sealed", [
    ("hour", HOUR - 300, True), ("hour", HOUR + 5, False),
    ("ever", 10**9, True), ("none", 0, False)])
def test_a_seal_lasts_as_long_as_the_rule_says(cluster, under, rule, age, sealed):
    mount, root = under(rule)
    cluster.filer.create(f"{root}/file", worm_enforced_at_ts_ns=time.time_ns() - age * 10**9)
    if sealed:
        check_sealed(mount)
    else:
        append(mount / "file", b"more")
        (mount / "file").unlink()


@pytest.mark.parametrize("left", [HOUR, -5])
def test_s3_retention_lasts_until_its_date(cluster, under, left):
    mount, root = under("none")
    cluster.filer.create(f"{root}/file", worm_enforced_at_ts_ns=time.time_ns(), extended={
        "Seaweed-X-Amz-Retention-Until-Date": b"%d" % (time.time() + left)})
    if left > 0:
        check_sealed(mount)
    else:
        (mount / "file").unlink()


def test_s3_retention_outlasts_a_rename_of_the_folder(cluster, under):
    mount, root = under("none")
    cluster.filer.create(f"{root}/first/file", worm_enforced_at_ts_ns=time.time_ns(), extended={
        "Seaweed-X-Amz-Retention-Until-Date": b"%d" % (time.time() + HOUR)})
    os.rename(mount / "first", mount / "second")
    check_sealed(mount / "second")


def test_the_descriptor_that_seals_a_file_can_finish_it(cluster, under):
    mount, root = under("ever")
    with (mount / "file").open("wb", buffering=0) as file:
        os.fchmod(file.fileno(), 0o444)
        file.write(b"one ")
        os.fsync(file.fileno())
        file.write(b"two")
    assert cluster.filer.get(f"{root}/file") == b"one two"
    check_sealed(mount)


def test_rules_that_are_stored_in_chunks_count(replicated, new_mount, folder):
    mount = new_mount(replicated)
    (mount / "etc/seaweedfs").mkdir(parents=True, exist_ok=True)
    rules = mount / "etc/seaweedfs/filer.conf"
    rules.write_text(json.dumps({"locations": [{"locationPrefix": f"{folder}/", "worm": True}]}))
    try:
        assert replicated.filer.chunks("/etc/seaweedfs/filer.conf")
        (mount / folder).mkdir()
        (mount / f"{folder}/file").write_bytes(b"data")
        (mount / f"{folder}/file").chmod(0o444)
        check_sealed(mount / folder)
    finally:
        rules.unlink()


def test_a_folder_cannot_be_renamed_to_drop_a_seal(cluster, under):
    mount, root = under("ever")
    (mount / "first/deep").mkdir(parents=True)
    (mount / "first/deep/file").write_bytes(b"data")
    os.rename(mount / "first", mount / "second")
    (mount / "second/deep/file").chmod(0o444)
    with raises_errno(errno.EPERM):
        os.rename(mount / "second", mount / "third")
    assert cluster.filer.lookup(f"{root}/second/deep/file").worm_enforced_at_ts_ns != 0
